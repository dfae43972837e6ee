//! Keeps a cluster's backups. It runs in the Job alone, so that neither the store's login nor the key reaches a host.

mod description;
mod retention;
mod secret;
mod shelf;
mod store;
#[cfg(test)]
mod tests;

use std::{
    env,
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use self::{description::Description, retention::Retention, secret::Secret, shelf::Shelf, store::Store};

#[derive(Deserialize)]
struct Request {
    cluster: String,
    /// The folder of the Secret's keys.
    secret: PathBuf,
    /// Where the PersistentVolumeClaim is mounted, if there is one.
    volume: Option<PathBuf>,
    verb: Verb,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Verb {
    List {},
    /// Stores the archive on standard input.
    Put {
        description: PathBuf,
        retention: Option<Retention>,
    },
    Get {
        id: String,
        file: PathBuf,
    },
}

fn main() -> ExitCode {
    let request = env::args().nth(1).context("usage: bpa-backup REQUEST");
    match request.and_then(|text| carry_out(serde_json::from_str(&text)?)) {
        Ok(reply) => {
            println!("{reply}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn carry_out(Request { cluster, secret, volume, verb }: Request) -> Result<Value> {
    let secret = Secret::new(secret);
    let store = volume.map_or_else(|| Store::s3(&secret, &cluster), |volume| Store::folder(&volume, &cluster))?;
    let shelf = Shelf::new(store, secret.keys()?);
    Ok(match verb {
        Verb::List {} => json!({"catalog": shelf.catalog()?}),
        Verb::Put { description, retention } => {
            let description: Description = serde_json::from_slice(&std::fs::read(description)?)?;
            shelf.put(&description, io::stdin().lock())?;
            retention.map_or(Ok(()), |retention| shelf.prune(&description, &retention, Timestamp::now()))?;
            json!({"catalog": shelf.catalog()?})
        }
        Verb::Get { id, file } => {
            let mut file = BufWriter::new(File::create(file)?);
            let description = shelf.get(&id, &mut file)?;
            file.flush()?;
            json!({"description": description})
        }
    })
}
