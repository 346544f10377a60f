//! A client's socket, and the messages on it.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::{BufMut, BytesMut};
use pgwire::messages::response::ErrorResponse;
use pgwire::messages::{DecodeContext, PgWireBackendMessage, PgWireFrontendMessage};
use rowtide_core::{Context, Error, ErrorKind, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection};

/// So much is read at a time, and collected before it is sent.
const BUFFER_BYTES: usize = 64 << 10;

/// The longest that a client which has been refused is heard out.
const LINGER: Duration = Duration::from_secs(2);

pub(crate) fn tls_config(chain: &Path, key: &Path) -> Result<Arc<ServerConfig>> {
    let cannot = |path: &Path| format!("cannot read {}", path.display());
    let certificates = CertificateDer::pem_file_iter(chain)
        .and_then(Iterator::collect)
        .context(ErrorKind::Usage, || cannot(chain))?;
    let key = PrivateKeyDer::from_pem_file(key).context(ErrorKind::Usage, || cannot(key))?;
    let config = ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .and_then(|own| own.with_no_client_auth().with_single_cert(certificates, key));
    config.map(Arc::new).context(ErrorKind::Usage, || "cannot set up TLS")
}

pub(super) struct Socket {
    stream: TcpStream,
    tls: Option<ServerConnection>,
    pub(super) context: DecodeContext,
    received: BytesMut,
    scratch: Vec<u8>,
    unsent: Vec<u8>,
    longest_message: usize,
    patience: Option<Duration>,
    /// Set by a fault after which no message can be trusted.
    pub(super) is_broken: bool,
}

pub(super) fn violation(why: impl Into<String>) -> Error {
    ErrorKind::Usage.error(why).with_code("08P01")
}

impl Socket {
    /// A client that takes nothing for `longest_wait` is given up.
    pub(super) fn new(
        stream: TcpStream,
        longest_message: usize,
        longest_wait: Duration,
    ) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(None)?;
        stream.set_write_timeout(Some(longest_wait))?;
        socket2::SockRef::from(&stream)
            .set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(Duration::from_secs(60)))?;
        let (context, received, unsent) = Default::default();
        Ok(Self {
            stream,
            tls: None,
            context,
            received,
            scratch: vec![0; BUFFER_BYTES],
            unsent,
            longest_message,
            patience: None,
            is_broken: false,
        })
    }

    pub(super) fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    pub(super) fn encrypt(&mut self, config: &Arc<ServerConfig>) -> Result<()> {
        // It would pass for part of the encrypted conversation.
        if !self.received.is_empty() {
            return Err(violation("plain text came after the request for TLS"));
        }
        self.tls = Some(
            ServerConnection::new(config.clone())
                .context(ErrorKind::Internal, || "cannot start TLS")?,
        );
        Ok(())
    }

    fn broken(&mut self, error: Error) -> Error {
        self.is_broken = true;
        error
    }

    fn lost(&mut self, why: io::Error) -> Error {
        let waited = self
            .patience
            .filter(|_| matches!(why.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut));
        self.broken(match waited {
            Some(limit) => ErrorKind::Refused
                .error(format!("nothing came for {limit:?} while others may have been waiting"))
                .with_code("25P03"),
            None => ErrorKind::Storage
                .error("the connection is lost")
                .with_cause(why)
                .with_code("08006"),
        })
    }

    /// The next message, which must come within `patience`.
    pub(super) fn receive(&mut self, patience: Option<Duration>) -> Result<PgWireFrontendMessage> {
        if std::mem::replace(&mut self.patience, patience) != patience {
            self.stream.set_read_timeout(patience).map_err(|why| self.lost(why))?;
        }
        loop {
            let length = self
                .received
                .first_chunk()
                .filter(|_| !self.context.awaiting_frontend_startup)
                .map(|[_, length @ ..]: &[u8; 5]| u32::from_be_bytes(*length));
            if let Some(length) = length.filter(|&own| own as usize > self.longest_message) {
                let why = format!(
                    "a message of {length} bytes is longer than the limit of {}",
                    self.longest_message
                );
                return Err(self.broken(
                    ErrorKind::Refused
                        .error(why)
                        .with_remedy("send many rows with COPY")
                        .with_code("54000"),
                ));
            }
            // The decoder would put other letters in the place of what is not UTF-8.
            if let Some((body, b'Q' | b'P')) = length
                .and_then(|own| self.received.get(5..=own as usize))
                .zip(self.received.first().copied())
            {
                let mut texts =
                    body.split(|&own| own == 0).take(if self.received[0] == b'P' { 2 } else { 1 });
                if texts.any(|own| std::str::from_utf8(own).is_err()) {
                    return Err(self.broken(
                        ErrorKind::BadInput.error("the statement is not UTF-8").with_code("22021"),
                    ));
                }
            }
            match PgWireFrontendMessage::decode(&mut self.received, &self.context) {
                Ok(Some(message)) => return Ok(message),
                Ok(None) => self.fill().map_err(|why| self.lost(why))?,
                Err(why) => return Err(self.broken(violation(why.to_string()))),
            }
        }
    }

    fn fill(&mut self) -> io::Result<()> {
        let read = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.stream).read(&mut self.scratch),
            None => self.stream.read(&mut self.scratch),
        };
        match read {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(why) if why.kind() == io::ErrorKind::Interrupted => {}
            count => self.received.extend_from_slice(&self.scratch[..count?]),
        }
        Ok(())
    }

    /// Whether the client is known to wait after the message that was just received.
    pub(super) fn is_sync_next(&self) -> bool {
        self.received.first() == Some(&b'S')
    }

    pub(super) fn send(&mut self, message: PgWireBackendMessage) -> Result<()> {
        let mut bytes = BytesMut::new();
        message.encode(&mut bytes).context(ErrorKind::Refused, || "cannot send the answer")?;
        self.unsent.extend_from_slice(&bytes);
        self.flush_if_full()
    }

    /// Sends a message that `write` makes in place, as suits one for each row.
    #[inline]
    pub(super) fn send_made(&mut self, kind: u8, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        self.unsent.push(kind);
        let start = self.unsent.len();
        self.unsent.put_i32(0);
        write(&mut self.unsent);
        let length = (self.unsent.len() - start) as i32;
        self.unsent[start..start + 4].copy_from_slice(&length.to_be_bytes());
        self.flush_if_full()
    }

    pub(super) fn send_error(&mut self, error: &Error) -> Result<()> {
        let severity = if self.is_broken { "FATAL" } else { "ERROR" };
        let fields = [
            (b'S', Some(severity)),
            (b'V', Some(severity)),
            (b'C', Some(error.code())),
            (b'M', Some(&error.with_causes())),
            (b'H', error.remedy()),
        ];
        let fields = fields.into_iter().filter_map(|(kind, text)| {
            Some((kind, text?.replace('\0', " ").chars().take(2000).collect()))
        });
        self.send(PgWireBackendMessage::ErrorResponse(ErrorResponse::new(fields.collect())))?;
        self.flush()
    }

    /// A client that is still sending would be cut off before it has heard why.
    pub(super) fn end_with(mut self, error: &Error) {
        self.is_broken = true;
        let (told, start) = (self.send_error(error), Instant::now());
        if told.is_ok() && self.stream.set_read_timeout(Some(LINGER / 20)).is_ok() {
            while start.elapsed() < LINGER
                && self.stream.read(&mut self.scratch).is_ok_and(|own| own > 0)
            {}
        }
    }

    #[inline]
    fn flush_if_full(&mut self) -> Result<()> {
        if self.unsent.len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        let written = match &mut self.tls {
            Some(tls) => {
                let mut stream = rustls::Stream::new(tls, &mut self.stream);
                stream.write_all(&self.unsent).and_then(|()| stream.flush())
            }
            None => self.stream.write_all(&self.unsent),
        };
        self.unsent.clear();
        written.map_err(|why| self.lost(why))
    }
}
