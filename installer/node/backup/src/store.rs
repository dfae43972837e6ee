//! One cluster's folder of an S3 bucket or of a volume, as plain readers and writers.

use std::{
    io::{self, Read, Write},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures_util::TryStreamExt;
use object_store::{
    Certificate, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    buffered::BufWriter, local::LocalFileSystem, path::Path,
};
use reqwest::Url;
use tokio::runtime::Runtime;
use tokio_util::io::{StreamReader, SyncIoBridge};

use crate::secret::Secret;

/// Memory holds three of these at most. S3 takes 10,000 parts, which is far more than etcd can fill.
const PART_BYTES: usize = 8 << 20;
/// For one part, over a slow link.
const PATIENCE: Duration = Duration::from_mins(10);

pub struct Store {
    runtime: Runtime,
    objects: Arc<dyn ObjectStore>,
    folder: Path,
    /// How people name the folder.
    pub location: String,
}

impl Store {
    fn new(objects: impl ObjectStore, folder: Path, location: String) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self { runtime, objects: Arc::new(objects), folder, location })
    }

    pub fn folder(volume: &std::path::Path, cluster: &str) -> Result<Self> {
        // The part of an upload that was killed. No listing shows it, and a cluster has one Job at a time.
        let files = std::fs::read_dir(volume.join(cluster)).into_iter().flatten().flatten();
        for file in files.filter(|file| file.file_name().to_string_lossy().contains(".age#")) {
            let _ = std::fs::remove_file(file.path());
        }
        Self::new(LocalFileSystem::new_with_prefix(volume)?.with_fsync(true), Path::from(cluster), cluster.into())
    }

    pub fn s3(secret: &Secret, cluster: &str) -> Result<Self> {
        let (endpoint, bucket, prefix) = split_url(&secret.required("url")?)?;
        #[expect(deprecated, reason = "the other provider needs a C library of its own")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut options =
            ClientOptions::new().with_allow_http(true).with_timeout_disabled().with_read_timeout(PATIENCE);
        if let Some(pem) = secret.optional("ca.crt")? {
            let roots = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|roots| !roots.is_empty());
            let roots = roots.context("ca.crt in the backup Secret holds no certificate")?;
            options = roots.into_iter().fold(options, ClientOptions::with_root_certificate);
        }
        let objects = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_bucket_name(&bucket)
            .with_region(header_value(secret, "region")?.unwrap_or_else(|| "us-east-1".into()))
            .with_access_key_id(
                header_value(secret, "access-key-id")?.context("the backup Secret has no access-key-id")?,
            )
            .with_secret_access_key(secret.required("secret-access-key")?)
            .with_client_options(options)
            .with_disable_bulk_delete(true)
            .with_retry(RetryConfig { max_retries: 4, retry_timeout: PATIENCE, ..RetryConfig::default() })
            .build()?;
        let folder = prefix.join(cluster);
        let location = format!("{endpoint}/{bucket}/{folder}");
        Self::new(objects, folder, location)
    }

    fn path(&self, name: &str) -> Path {
        self.folder.clone().join(name)
    }

    pub fn list(&self) -> Result<Vec<ObjectMeta>> {
        let listing = self.runtime.block_on(self.objects.list_with_delimiter(Some(&self.folder)));
        listing.map(|listing| listing.objects).map_err(|error| self.failure("list", &error))
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<impl Read + use<>>> {
        let stream = match self.runtime.block_on(self.objects.get(&self.path(name))) {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            answer => answer.map_err(|error| self.failure("read from", &error))?.into_stream(),
        };
        let reader = StreamReader::<_, bytes::Bytes>::new(stream.map_err(io::Error::other));
        Ok(Some(SyncIoBridge::new_with_handle(reader, self.runtime.handle().clone())))
    }

    /// The file appears whole, and only if `fill` succeeds.
    pub fn write(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let upload =
            BufWriter::with_capacity(self.objects.clone(), self.path(name), PART_BYTES).with_max_concurrency(2);
        let mut writer = SyncIoBridge::new_with_handle(upload, self.runtime.handle().clone());
        match fill(&mut writer) {
            Ok(()) => writer.shutdown().map_err(|error| self.failure("write to", &error)),
            Err(error) => {
                let _ = self.runtime.block_on(writer.into_inner().abort());
                Err(error.downcast_ref::<io::Error>().map(|error| self.failure("write to", error)).unwrap_or(error))
            }
        }
    }

    pub fn delete(&self, name: &str) -> Result<()> {
        match self.runtime.block_on(self.objects.delete(&self.path(name))) {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            outcome => outcome.map_err(|error| self.failure("delete from", &error)),
        }
    }

    /// The library's errors repeat one another. The innermost has the store's own words.
    fn failure(&self, action: &str, error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
        let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string();
        let element = |name: &str| Some(cause.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let said = element("Code").zip(element("Message")).map(|(code, message)| format!("{code}: {message}"));
        let said = said.or(cause.contains("CaUsedAsEndEntity").then(|| {
            "its certificate is that of an authority; give it one that ca.crt has signed, or one made with CA:FALSE"
                .into()
        }));
        anyhow!("cannot {action} the store at {}: {}", self.location, said.unwrap_or(cause))
    }
}

/// The library panics on a value that no header can hold.
fn header_value(secret: &Secret, key: &str) -> Result<Option<String>> {
    let value = secret.optional(key)?;
    let is_word = value.iter().flat_map(|value| value.bytes()).all(|byte| byte.is_ascii_graphic());
    is_word.then_some(value).with_context(|| format!("{key} in the backup Secret is not one word of ASCII"))
}

/// The endpoint, the bucket and the folder in it.
pub fn split_url(text: &str) -> Result<(String, String, Path)> {
    let form = "url in the backup Secret must be like https://s3.example/BUCKET or https://s3.example/BUCKET/FOLDER";
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).context(form)?;
    if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
        bail!("{form}, with no login or query");
    }
    let path = url.path().trim_matches('/');
    let (bucket, folder) = path.split_once('/').unwrap_or((path, ""));
    if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
        bail!(form);
    }
    Ok((url.origin().ascii_serialization(), bucket.into(), Path::from_url_path(folder).ok().context(form)?))
}
