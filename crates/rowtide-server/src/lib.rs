//! A folder of tables behind the PostgreSQL wire protocol.
//!
//! Each connection has a thread, which speaks the `wire` once its `users` have logged in. It reads
//! `sql` into commands, and its `session` runs those on the `folder`'s tables, on private ones and
//! on the `catalog`. `values` and `copy` turn rows into bytes and back. Rows are read by
//! `rowtide-sql` and written by the one driver, so there is no table logic here.

mod catalog;
mod copy;
mod folder;
mod session;
mod sql;
mod users;
mod values;
mod wire;

use std::collections::HashMap;
use std::io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowtide_core::driver::DEFAULT_MEMORY;
use rowtide_core::parallel::lock;
use rowtide_core::{Context, ErrorKind, Result};
use rowtide_sql::Interrupt;
use tracing::{info, warn};

use self::folder::Folder;
use self::users::Users;

/// How often the listener looks whether it is to stop.
const STOP_POLL: Duration = Duration::from_millis(100);

/// Statements are parsed and planned by recursion. Only the part that is used takes memory.
const STACK_BYTES: usize = 256 << 20;

/// How a [`Server`] listens, whom it lets in, and its limits.
#[derive(Clone)]
pub struct ServeOptions {
    /// Any other than a loopback address needs `tls`. Port 0 stands for a free one.
    pub address: SocketAddr,
    /// The PEM files of the certificate chain and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    /// That of the user `rowtide`. Without it, one is kept in the folder's `_rowtide/password`.
    pub password: Option<String>,
    /// A file of further logins.
    pub users: Option<PathBuf>,
    /// The bytes in which tables stay open, with the index blocks and columns that are often read.
    pub memory: usize,
    /// The bytes that each statement stays within.
    pub query_memory: usize,
    /// How long a statement may run, and a transaction that has written may be idle.
    pub query_time: Duration,
    /// How many clients may be logged in at once.
    pub max_connections: usize,
    /// The bytes of a client's longest message.
    pub max_message: usize,
}

impl Default for ServeOptions {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 5433).into(),
            tls: None,
            password: None,
            users: None,
            memory: DEFAULT_MEMORY,
            query_memory: DEFAULT_MEMORY / 2,
            query_time: Duration::from_secs(300),
            max_connections: 100,
            max_message: 16 << 20,
        }
    }
}

/// Serves the tables in a folder to PostgreSQL's clients.
pub struct Server {
    listener: TcpListener,
    shared: Shared,
}

/// What all connections have in common.
struct Shared {
    options: ServeOptions,
    folder: Arc<Folder>,
    users: Users,
    tls: Option<Arc<rustls::ServerConfig>>,
    /// By the number that stands for its process.
    clients: Mutex<HashMap<i32, Client>>,
}

struct Client {
    stream: TcpStream,
    /// Once it has logged in: the secret that cancels its statements, and what does that.
    session: Option<(i32, Interrupt)>,
}

impl Server {
    /// Starts to listen. Clients are answered by [`Server::run`].
    pub fn bind(folder: &Path, options: ServeOptions) -> Result<Self> {
        if !options.address.ip().is_loopback() && options.tls.is_none() {
            return Err(ErrorKind::Usage
                .error(format!(
                    "{} can be reached from other machines, which needs TLS",
                    options.address
                ))
                .with_remedy("pass --tls-cert and --tls-key"));
        }
        let tls =
            options.tls.as_ref().map(|(chain, key)| wire::tls_config(chain, key)).transpose()?;
        let folder = Folder::open(folder, options.memory)?;
        let users = Users::load(&options, &folder.own_files())?;
        let listener = TcpListener::bind(options.address)
            .and_then(|own| {
                socket2::SockRef::from(&own).set_read_timeout(Some(STOP_POLL)).map(|()| own)
            })
            .context(ErrorKind::Usage, || format!("cannot listen on {}", options.address))?;
        Ok(Self {
            listener,
            shared: Shared { options, folder, users, tls, clients: Mutex::default() },
        })
    }

    /// Where it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        self.listener
            .local_addr()
            .context(ErrorKind::Storage, || "cannot tell where the server listens")
    }

    /// Answers clients until `stop` is set. Open transactions are then rolled back. Logs through `tracing`.
    pub fn run(&self, stop: &AtomicBool) -> Result<()> {
        let shared = &self.shared;
        info!(address = %self.address()?, "running");
        std::thread::scope(|scope| {
            let mut numbers = (1..i32::MAX).cycle();
            while !stop.load(Ordering::Relaxed) {
                let started = self.listener.accept().and_then(|(stream, _)| {
                    let (mut clients, number) =
                        (lock(&shared.clients), numbers.next().unwrap_or_default());
                    // Beyond those that may log in, there is room to cancel, and to be told that there is none.
                    if clients.len() < 2 * shared.options.max_connections + 16 {
                        let client = Client { stream: stream.try_clone()?, session: None };
                        let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
                        thread.spawn_scoped(scope, move || shared.attend(stream, number))?;
                        clients.insert(number, client);
                    }
                    Ok(())
                });
                if let Some(error) = started
                    .err()
                    .filter(|own| !matches!(own.kind(), WouldBlock | TimedOut | Interrupted))
                {
                    warn!(%error, "cannot take a connection");
                    std::thread::sleep(STOP_POLL);
                }
            }
            for Client { stream, session } in lock(&shared.clients).values() {
                session.as_ref().inspect(|(_, interrupt)| interrupt.cancel());
                let _ = stream.shutdown(Shutdown::Both);
            }
        });
        Ok(())
    }
}

impl Shared {
    fn attend(&self, stream: TcpStream, number: i32) {
        // A fault in one connection ends only that.
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            wire::converse(stream, number, self)
        }));
        lock(&self.clients).remove(&number);
    }
}
