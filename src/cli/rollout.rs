//! `bpa rollout`: shows and steers the spread of a class's newest revision.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{Answer, Connection, connection::find, print, table};
use crate::{
    client::Objects,
    crd::{self, Provisioning, ProvisioningClass, ProvisioningClassStatus, RolloutPhase, Status, keys},
    domain::{Class, class::class_name},
};

/// Show, pause, resume or undo the rollout of a ProvisioningClass
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  bpa rollout status edge\n  bpa rollout undo edge")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show how each cluster stands; exits 0 once the rollout is complete, and 1 before that
    #[command(after_help = "Example:\n  bpa rollout status edge -l region=north")]
    Status {
        #[command(flatten)]
        class: Named,
        /// List only the Provisionings with these labels
        #[arg(short = 'l', long, value_name = "SELECTOR", default_value = "")]
        selector: String,
    },
    /// Let no further cluster begin; those that have begun go on
    #[command(after_help = "Example:\n  bpa rollout pause edge")]
    Pause(Named),
    /// Go on after a pause
    #[command(after_help = "Example:\n  bpa rollout resume edge")]
    Resume(Named),
    /// Set the defaults back to the last revision that was rolled out in full; no cluster is downgraded
    #[command(after_help = "Example:\n  bpa rollout undo edge")]
    Undo(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The ProvisioningClass
    #[arg(value_name = "CLASS")]
    name: String,
}

pub async fn run(Args { verb }: Args, connection: &Connection) -> anyhow::Result<Answer> {
    let (Verb::Status { class: Named { name }, .. }
    | Verb::Pause(Named { name })
    | Verb::Resume(Named { name })
    | Verb::Undo(Named { name })) = &verb;
    let client = connection.client().await?;
    let mut class = find::<ProvisioningClass>(&client, name).await?;
    let classes = Objects::of::<ProvisioningClass>(&client, client.default_namespace());
    let status: ProvisioningClassStatus = crd::read_status(&class);
    let pause = async |value: Value| {
        classes.merge(name, json!({"metadata": {"annotations": {keys::PAUSE_ROLLOUT: value}}})).await
    };
    let said = match &verb {
        Verb::Status { selector, .. } => {
            let mut clusters = Objects::of::<Provisioning>(&client, client.default_namespace()).list(selector).await?;
            clusters.retain(|cluster| class_name(cluster) == Some(name));
            let is_fresh = status.observed_generation == class.metadata.generation;
            print(&describe(name, &status, is_fresh, &clusters))?;
            return Ok(if is_fresh && status.phase == Some(RolloutPhase::Complete) { Answer::Yes } else { Answer::No });
        }
        Verb::Pause(_) => {
            pause("true".into()).await.map(|_| format!("{name} is paused; clusters that have begun go on"))?
        }
        Verb::Resume(_) => pause(Value::Null).await.map(|_| format!("{name} is resumed"))?,
        Verb::Undo(_) => {
            // The operator may not have seen the last edit, or may have found it invalid.
            let written = Class::parse(&class).ok().map(|class| class.newest);
            let complete = status.current.filter(|_| status.has_completed);
            let Some(former) = complete.into_iter().chain(status.previous).find(|it| Some(it) != written.as_ref())
            else {
                return Answer::no(format!("{name} has no earlier revision that was rolled out in full"));
            };
            class.data["spec"]["defaults"] = former.defaults.into();
            classes.put(&class).await?;
            format!("{name} is back at revision {}. If it comes from Git, revert the commit there too", former.revision)
        }
    };
    print(&format!("{said}\n")).map(|()| Answer::Yes)
}

fn describe(name: &str, status: &ProvisioningClassStatus, is_fresh: bool, clusters: &[DynamicObject]) -> String {
    let headline = match status.conditions.iter().find(|condition| condition.type_ == "Ready").filter(|_| is_fresh) {
        Some(ready) => {
            format!("{}, {} of {} updated\n{}", ready.reason, status.updated, status.clusters, ready.message)
        }
        None => "the operator has yet to see its last edit".into(),
    };
    let row = |cluster: &DynamicObject| {
        let (name, Status { released, added }) = (cluster.name_any(), crd::read_status(cluster));
        let Some(own) = added.class else { return vec![name, "-".into(), "-".into(), String::new()] };
        let is_current = status.current.as_ref().is_some_and(|current| current.revision == own.revision);
        let trouble = released.ready().filter(|ready| ready.status != "True").map(|ready| ready.message.clone());
        let (stage, message) = match status.skipped.get(&name) {
            Some(why) => ("Skipped".into(), Some(why.clone())),
            // Every installed cluster has a health, if only `Unknown`.
            None if added.health.is_none() => ("NotInstalled".into(), trouble),
            None if own.awaits_retry => ("Failed".into(), own.message.or(trouble)),
            None if is_current => (format!("{:?}", own.stage), own.message.or(trouble)),
            None => ("Waiting".into(), own.message.or(trouble)),
        };
        vec![name, own.revision, stage, message.unwrap_or_default()]
    };
    let header = ["NAME", "REVISION", "STAGE", "MESSAGE"].map(String::from).into();
    let rows = Vec::from_iter([header].into_iter().chain(clusters.iter().map(row)));
    format!("{name}: {headline}\n\n{}", table(&rows))
}
