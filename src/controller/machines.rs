//! Carries out a plan's orders for machines, and notes in the record which are done.

use futures::future::{join_all, try_join_all};

use super::Context;
use crate::{
    domain::{ClusterSettings, Key, MachineState, Record},
    machines::{self, Hindrance, Workshop},
    planner::{CreateRequest, Writes},
    text::list,
};

/// Returns what is in the way of the rest, if anything.
pub async fn attend(context: &Context, owner: &Key, writes: &Writes, record: &mut Record) -> Option<String> {
    // A hypervisor is not behind the client that refuses a former leader's writes.
    if !context.tenure.holds() {
        return None;
    }
    // New machines must admit the login that the next run will use.
    let ssh = writes.login.as_ref().unwrap_or(&record.layout.settings.ssh).clone();
    let workshop = &Workshop {
        client: &context.client,
        templates: &context.templates,
        hypervisors: &context.settings.sources.hypervisors,
        owner,
        cluster: &ClusterSettings { ssh, ..record.layout.settings.clone() },
        nodes: &writes.pool_nodes,
    };
    let destroyed = join_all(writes.destroy.iter().map(|machine| machines::destroy(workshop, machine))).await;
    // All are checked before any is made, so that a missing volume or Secret leaves nothing half-made.
    let checks =
        writes.orders.iter().map(|CreateRequest { machine, recipe }| machines::check(workshop, machine, recipe));
    let made = match try_join_all(checks).await {
        Ok(_) => {
            join_all(
                writes.orders.iter().map(|CreateRequest { machine, recipe }| machines::make(workshop, machine, recipe)),
            )
            .await
        }
        Err(hindrance) => vec![Err(hindrance)],
    };

    for (gone, _) in writes.destroy.iter().zip(&destroyed).filter(|(_, result)| result.is_ok()) {
        record.pool_machines.retain(|machine| machine != gone);
    }
    for (order, _) in writes.orders.iter().zip(&made).filter(|(_, result)| result.is_ok()) {
        let same = record.pool_machines.iter_mut().filter(|machine| **machine == order.machine);
        same.for_each(|machine| machine.state = MachineState::Made);
    }
    let mut hindrances =
        Vec::from_iter(made.into_iter().chain(destroyed).filter_map(Result::err).map(|Hindrance(text)| text));
    hindrances.dedup();
    (!hindrances.is_empty()).then(|| list(hindrances, ". "))
}
