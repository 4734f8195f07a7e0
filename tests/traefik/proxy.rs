//! Real Traefik on a document of the test's choosing, and records to make one from.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cloudmap_sd_tests::{Server, Traefik, eventually, free_port};
use model::{Container, Labels, Port, PortMapping, Protocol, TaskRecord};
use render::traefik::{Configuration, Options};
use render::{Filter, Notices};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

/// Traefik, polling a server that answers every path with one document.
pub struct Proxy {
    pub traefik: Traefik,
    document: Arc<Mutex<Bytes>>,
    /// The server's port, and the only one that a label may name.
    pub port: u16,
    _server: Server,
    _certificate: NamedTempFile,
}

/// A file provider's default certificate. Without one, Traefik makes an RSA key at each change.
fn default_certificate() -> NamedTempFile {
    let made = rcgen::generate_simple_self_signed(["default.test".to_owned()]).unwrap();
    let pair = json!({ "certFile": made.cert.pem(), "keyFile": made.signing_key.serialize_pem() });
    let file = NamedTempFile::with_suffix(".yml").unwrap();
    let stores = json!({ "default": { "defaultCertificate": pair } });
    std::fs::write(&file, json!({ "tls": { "stores": stores } }).to_string()).unwrap();
    file
}

impl Proxy {
    pub async fn start(version: &str) -> Self {
        let document = Arc::new(Mutex::new(Bytes::from("{}")));
        let served = document.clone();
        let server = Server::start(move |_| {
            std::future::ready(http::Response::new(served.lock().unwrap().clone()))
        })
        .await;
        let mut arguments = Traefik::polling(&server.url("/traefik"));
        arguments.push("--providers.http.pollinterval=20ms".to_owned());
        arguments.push(format!("--entrypoints.other.address=127.0.0.1:{}/udp", free_port()));
        let certificate = default_certificate();
        arguments.push(format!("--providers.file.filename={}", certificate.path().display()));
        arguments.push("--providers.file.watch=false".to_owned());
        let traefik = Traefik::start(version, &arguments, &[]).await;
        Self {
            traefik,
            document,
            port: server.address.port(),
            _server: server,
            _certificate: certificate,
        }
    }

    /// Serves `document`, and waits until its router for `host` answers 418.
    pub async fn switch_to(&self, document: Bytes, host: &str) {
        *self.document.lock().unwrap() = document;
        eventually(&format!("Traefik routes {host}"), async || {
            let status = self.traefik.request(host, "/").await.status;
            if status == 418 { Ok(()) } else { Err(status) }
        })
        .await;
    }

    /// Serves `document`, and returns Traefik's configuration once that has `router`.
    pub async fn load(&self, document: Vec<u8>, router: &str) -> Value {
        *self.document.lock().unwrap() = document.into();
        eventually(&format!("Traefik has {router}"), async || {
            Some(self.traefik.rawdata().await)
                .filter(|it| it["routers"][router].is_object())
                .ok_or(())
        })
        .await
    }
}

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

pub fn enabled(labels: impl IntoIterator<Item = (String, String)>) -> Labels {
    labels.into_iter().chain([("traefik.enable".to_owned(), "true".to_owned())]).collect()
}

pub fn task(service: &str, labels: Labels, port: u16) -> TaskRecord {
    let port = Port::new(port).unwrap();
    let mapping = PortMapping {
        name: None,
        container_port: port,
        range_end: None,
        host_port: Some(port),
        protocol: Protocol::Tcp,
    };
    let container = Container {
        name: "app".to_owned(),
        running: true,
        ports: vec![mapping],
        labels: labels.into(),
        ..Container::default()
    };
    TaskRecord {
        ipv4: Some(Ipv4Addr::LOCALHOST),
        containers: vec![container],
        ..TaskRecord::example(service, service.parse().unwrap())
    }
}

pub fn review(
    records: impl IntoIterator<Item = TaskRecord>,
    options: &Options,
) -> (Configuration, Notices) {
    let (records, mut notices) = (records.into_iter().collect(), Notices::default());
    let selection = Filter::default().apply(&records);
    (render::traefik::build(&selection, options, &Default::default(), Some(&mut notices)), notices)
}
