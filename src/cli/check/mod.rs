//! `bpa check`.

mod installation;
mod site;

use serde::Serialize;
use serde_json::json;

use super::{
    Answer, Connection,
    connection::scope,
    output::{Mark, Output, is_coloured, one_line},
    print,
};
use crate::{client::ApiResult, error::describe, manifests};

/// Test the CRDs, the operator, its permissions and sources, the SSH Secrets and the images
///
/// Exits 1 if anything fails, and gives the fix for each. It changes nothing, and contacts no machine.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  bpa check\n  bpa check -A -o json")]
pub struct Args {
    /// Where the operator runs
    #[arg(long, value_name = "NAMESPACE", default_value = manifests::NAMESPACE)]
    operator_namespace: String,

    /// Test the SSH Secrets and Jobs of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Serialize)]
struct Finding {
    result: Mark,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
}

impl Mark {
    fn found(self, message: impl Into<String>) -> Finding {
        Finding { result: self, message: message.into(), fix: None }
    }
}

impl Finding {
    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }
}

/// Turns a refusal into a warning, so that a user who lacks one permission still gets the other checks.
fn or_unknown(findings: ApiResult<Vec<Finding>>) -> anyhow::Result<Vec<Finding>> {
    match findings {
        Err(error) if error.code() == Some(403) => Ok(vec![
            Mark::Warning.found(format!("not checked: {}", describe(&error))).fix("run this as an administrator"),
        ]),
        findings => Ok(findings?),
    }
}

pub async fn run(args: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let client = &connection.client().await?;
    let (namespace, home) = (scope(client, args.all_namespaces), args.operator_namespace.as_str());
    let mut summary = None;
    let operator = or_unknown(installation::operator(client, home, &mut summary).await)?;
    let sections = [
        ("CRDs", or_unknown(installation::crds(client).await)?),
        ("Operator", operator),
        ("Permissions", or_unknown(installation::permissions(client, home).await)?),
        ("Sources", site::sources(summary.as_ref())),
        ("SSH", or_unknown(site::ssh_secrets(client, namespace).await)?),
        ("Images", or_unknown(site::images(client, namespace, summary.as_ref()).await)?),
    ];
    let has_passed = sections.iter().flat_map(|(_, findings)| findings).all(|finding| finding.result != Mark::Failed);

    let is_coloured = is_coloured(&std::io::stdout());
    let line = |Finding { result, message, fix }: &Finding| {
        let fix = fix.as_ref().map(|fix| format!("    fix: {}\n", one_line(fix))).unwrap_or_default();
        format!("  {} {}\n{fix}", result.sign(is_coloured), one_line(message))
    };
    let text =
        || sections.iter().map(|(name, all)| format!("{name}\n{}", String::from_iter(all.iter().map(line)))).collect();
    let data = || json!({"passed": has_passed, "checks": serde_json::Map::from_iter(sections.iter().map(|(name, all)| (name.to_lowercase(), json!(all))))});
    print(&args.output.render(data, text))?;
    Ok(if has_passed { Answer::Yes } else { Answer::No })
}
