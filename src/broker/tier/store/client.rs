//! S3 and directories, through `object_store`, on a tokio runtime of their own.

use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use super::{Cause, Fault, Put, Reply, Store, directory};
use crate::broker::tier::TierMetrics;
use crate::runtime::io::system;
use crate::settings::TierUrl;

const MAX_WORKERS: usize = 4;
const MAX_FILE_THREADS: usize = 8;
/// Enough for an object of the usual size at 1 Mbit/s.
const REQUEST_TIMEOUT: &str = "150s";

type Objects = Arc<dyn ObjectStore>;

pub struct Client {
    objects: Objects,
    url: Arc<TierUrl>,
    metrics: Arc<TierMetrics>,
    /// `None` only while it is dropped.
    runtime: Option<Runtime>,
}

impl Client {
    /// It sends no request. Its threads keep to `cpus`, if there are any.
    pub fn open(
        url: &TierUrl,
        asks_instance: bool,
        cpus: Vec<usize>,
        metrics: Arc<TierMetrics>,
    ) -> Result<Client, Fault> {
        let objects: Objects = match &url.bucket {
            Some(bucket) => {
                connect(bucket, asks_instance).map_err(|it| Cause::Refused.because(it))?
            }
            None => Arc::new(LocalFileSystem::new()),
        };
        let runtime = Builder::new_multi_thread()
            .worker_threads(cpus.len().clamp(1, MAX_WORKERS))
            .max_blocking_threads(MAX_FILE_THREADS)
            .thread_name("corelog-store")
            // An empty set is refused, which leaves the thread as it is.
            .on_thread_start(move || drop(system::confine(&cpus)))
            .enable_all()
            .build()
            .map_err(|it| Cause::Refused.because(format!("cannot start a thread: {it}")))?;
        Ok(Client { objects, url: url.clone().into(), metrics, runtime: Some(runtime) })
    }

    fn is_directory(&self) -> bool {
        self.url.bucket.is_none()
    }

    fn run<T: Send + 'static, F>(&self, request: impl FnOnce(Objects) -> F) -> Reply<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let (url, metrics) = (self.url.clone(), self.metrics.clone());
        metrics.requests.fetch_add(1, Relaxed);
        let runtime = self.runtime.as_ref().expect("it is not being dropped");
        let conclude = move |outcome: Result<object_store::Result<T>, _>| {
            let outcome = outcome.map_err(|it| Cause::Unavailable.because(it))?;
            outcome.map_err(|error| explain(&url, &error)).inspect_err(|fault| {
                metrics.failed_requests.fetch_add((fault.cause != Cause::Exists).into(), Relaxed);
            })
        };
        runtime.spawn(request(self.objects.clone())).map(conclude).boxed_local()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn connect(bucket: &str, asks_instance: bool) -> Result<Objects, String> {
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
    let given = |key| builder.get_config_value(&key).filter(|it| !it.is_empty());
    let keys = [Key::AccessKeyId, Key::SecretAccessKey].map(given);
    if keys.contains(&None) && !(asks_instance && keys == [None, None]) {
        return Err(
            "S3 needs credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or allow \
                    the machine's own with corelog.tier.instance.credentials.enable=true"
                .into(),
        );
    }
    let mut texts = keys.into_iter().chain([Key::Token, Key::Region].map(given)).flatten();
    if texts.any(|text| !text.bytes().all(|it| it.is_ascii_graphic())) {
        return Err("an AWS_* variable has a space or a line ending in it; remove that".into());
    }
    let endpoint = given(Key::S3Endpoint).or(given(Key::Endpoint));
    let is_usable = |it: &String| {
        let uri = it.parse::<ureq::http::Uri>().ok().filter(|_| !it.contains('@'));
        uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
    };
    if !endpoint.iter().all(is_usable) {
        return Err("write AWS_ENDPOINT_URL as https://HOST:PORT or http://HOST:PORT".into());
    }
    // Whoever has asked tries again later, and must learn of an outage soon.
    let retries = RetryConfig {
        max_retries: 2,
        retry_timeout: Duration::from_secs(10),
        ..RetryConfig::default()
    };
    let builder = builder
        .with_allow_http(endpoint.is_some_and(|it| it.starts_with("http:")))
        .with_config(Key::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
        .with_retry(retries);
    Ok(Arc::new(builder.build().map_err(|error| format!("an AWS_* variable is wrong: {error}"))?))
}

/// Of a server's answer only the status and the code are shown. The rest can repeat a token.
fn explain(url: &TierUrl, error: &object_store::Error) -> Fault {
    let text = error.to_string();
    let word_after = |mark: &str| {
        let rest = text.split_once(mark)?.1;
        rest.split(|it: char| !it.is_ascii_alphanumeric()).next().filter(|it| it.len() < 64)
    };
    let (status, code) = (word_after("status code: "), word_after("<Code>").unwrap_or("no code"));
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    let root = causes.last().expect("it has the error itself");
    let refused = |problem: &str| Cause::Refused.because(format!("{url} {problem}"));
    match (error, status) {
        (object_store::Error::AlreadyExists { .. }, _) => {
            Cause::Exists.because("another node has written the object first")
        }
        _ if code == "NoSuchBucket" => {
            refused("has no bucket; create it, or correct the name or AWS_ENDPOINT_URL")
        }
        (object_store::Error::NotFound { path, .. }, _) => {
            Cause::NotFound.because(format!("the store has no object {path}"))
        }
        (_, Some("401" | "403")) => refused(&format!(
            "refuses the credentials ({code}); check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
             and let them list, read, write and delete there"
        )),
        _ if code == "AuthorizationHeaderMalformed"
            || text.contains("incorrectly configured region") =>
        {
            refused("is in another region; set AWS_REGION to that of the bucket")
        }
        (_, Some(status)) => Cause::Unavailable.because(format!("{url} answers {status} ({code})")),
        _ if url.bucket.is_some() => Cause::Unavailable.because(format!(
            "{url} cannot be reached: {root}; check the server and AWS_ENDPOINT_URL"
        )),
        _ => refused(&format!("cannot be used: {root}; check its drive and its permissions")),
    }
}

async fn on_files<T: Send + 'static>(
    call: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> object_store::Result<T> {
    let outcome = tokio::task::spawn_blocking(call).await?;
    outcome.map_err(|error| match error.kind() {
        ErrorKind::AlreadyExists => {
            object_store::Error::AlreadyExists { path: String::new(), source: error.into() }
        }
        _ => object_store::Error::Generic { store: "files", source: error.into() },
    })
}

impl Store for Client {
    fn get(&self, key: String, range: Option<Range<u64>>) -> Reply<Bytes> {
        let metrics = self.metrics.clone();
        self.run(|objects| async move {
            let bytes = match (Path::parse(key)?, range) {
                (path, Some(range)) => objects.get_range(&path, range).await?,
                (path, None) => objects.get(&path).await?.bytes().await?,
            };
            metrics.downloaded_bytes.fetch_add(bytes.len() as u64, Relaxed);
            Ok(bytes)
        })
    }

    fn put(&self, key: String, parts: Vec<Bytes>, mode: Put) -> Reply<()> {
        self.metrics
            .uploaded_bytes
            .fetch_add(parts.iter().map(|it| it.len() as u64).sum(), Relaxed);
        if self.is_directory() {
            let write = if mode == Put::IfAbsent { directory::write_new } else { directory::write };
            return self.run(|_| on_files(move || write(&key, &parts)));
        }
        let mode = if mode == Put::IfAbsent { PutMode::Create } else { PutMode::Overwrite };
        self.run(|objects| async move {
            objects
                .put_opts(&Path::parse(key)?, parts.into_iter().collect(), mode.into())
                .await
                .map(drop)
        })
    }

    fn list(&self, folder: String) -> Reply<Vec<String>> {
        if self.is_directory() {
            return self.run(|_| on_files(move || directory::list(&folder)));
        }
        self.run(|objects| async move {
            let all = objects.list(Some(&Path::parse(folder)?));
            all.map_ok(|it| it.location.filename().unwrap_or_default().to_owned())
                .try_collect()
                .await
        })
    }

    fn delete(&self, keys: Vec<String>) -> Reply<()> {
        if self.is_directory() {
            return self
                .run(|_| on_files(move || keys.iter().try_for_each(|it| directory::delete(it))));
        }
        self.run(|objects| async move {
            let paths = stream::iter(keys).map(|key| Ok(Path::parse(key)?));
            objects.delete_stream(paths.boxed()).try_for_each(async |_| Ok(())).await
        })
    }

    fn prepare(&self, mut folders: Vec<String>) -> Reply<()> {
        folders.retain(|_| self.is_directory());
        self.run(|_| on_files(move || folders.iter().try_for_each(|it| directory::create(it))))
    }
}
