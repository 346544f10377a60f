//! An object store in memory that fails, pauses or counts as a test tells it to.

use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::BoxStream;
use rowtide::Table;
use rowtide::object_store::memory::InMemory;
use rowtide::object_store::path::Path;
use rowtide::object_store::*;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Read,
    Write,
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Verdict {
    Pass,
    FailBefore,
    /// Done, but reported as failed.
    FailAfter,
}

type Judge = Box<dyn FnMut(Kind, &str) -> Verdict + Send>;

#[derive(Clone)]
pub(crate) struct FaultyStore {
    objects: Arc<InMemory>,
    judge: Arc<Mutex<Judge>>,
    /// Each object that was read, with the bytes.
    pub(crate) reads: Arc<Mutex<Vec<(String, u64)>>>,
}

impl FaultyStore {
    pub(crate) fn new(
        objects: &Arc<InMemory>,
        judge: impl FnMut(Kind, &str) -> Verdict + Send + 'static,
    ) -> Self {
        Self {
            objects: objects.clone(),
            judge: Arc::new(Mutex::new(Box::new(judge))),
            reads: Arc::default(),
        }
    }

    pub(crate) fn table(&self) -> Table {
        Table::in_store(Arc::new(self.clone()), "t").unwrap()
    }

    fn verdict(&self, kind: Kind, path: &Path) -> Verdict {
        self.judge.lock().unwrap()(kind, path.as_ref())
    }

    async fn judged<T>(
        &self,
        kind: Kind,
        path: &Path,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match self.verdict(kind, path) {
            Verdict::Pass => work.await,
            Verdict::FailBefore => Err(injected()),
            Verdict::FailAfter => work.await.and(Err(injected())),
        }
    }
}

/// The table in `objects`, as a new process would open it.
pub(crate) fn sound_table(objects: &Arc<InMemory>) -> Table {
    Table::in_store(objects.clone(), "t").unwrap()
}

fn injected() -> Error {
    Error::Generic { store: "faulty", source: "an injected fault".into() }
}

impl fmt::Debug for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.judged(Kind::Write, path, self.objects.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.judged(Kind::Write, path, self.objects.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let got = self.judged(Kind::Read, path, self.objects.get_opts(path, options)).await?;
        self.reads.lock().unwrap().push((path.to_string(), got.range.end - got.range.start));
        Ok(got)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Result<Path>| {
            let store = store.clone();
            async move {
                let path = path?;
                store.judged(Kind::Delete, &path, store.objects.delete(&path)).await?;
                Ok(path)
            }
        };
        paths.then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match self.verdict(Kind::Read, &prefix.cloned().unwrap_or_default()) {
            Verdict::Pass => self.objects.list(prefix),
            _ => futures::stream::iter([Err(injected())]).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.judged(
            Kind::Read,
            &prefix.cloned().unwrap_or_default(),
            self.objects.list_with_delimiter(prefix),
        )
        .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.judged(Kind::Write, to, self.objects.copy_opts(from, to, options)).await
    }
}
