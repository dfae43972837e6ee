//! Many clusters racing for too few hosts, while the operator is killed at random.

use std::{collections::BTreeMap, thread::sleep, time::Duration};

use crate::{
    harness::*,
    pools::{pool, pools},
};

const CLUSTERS: usize = 50;
const HOSTS: u8 = 100;

/// From one to four hosts, 123 in all.
fn size(cluster: usize) -> usize {
    cluster % 4 + 1
}

/// The race is over once every cluster has all its hosts, or has none and could not have them.
fn settled(site: &Site) -> Result<(), String> {
    let mut claims: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for host in site.list("BareMetalHost", "") {
        let owner = host["spec"]["consumerRef"]["name"].as_str().unwrap_or("nobody");
        claims.entry(owner.into()).or_default().push(format!(
            "{}/{}",
            site.name,
            host["metadata"]["name"].as_str().unwrap()
        ));
    }
    let free = claims.remove("nobody").unwrap_or_default().len();
    for cluster in site.list("Provisioning", "") {
        let name = cluster["metadata"]["name"].as_str().unwrap();
        let wanted = cluster["spec"]["pools"][0]["count"].as_u64().unwrap() as usize;
        let nodes = cluster["status"]["nodes"].as_array().into_iter().flatten();
        let mut used = Vec::from_iter(nodes.filter_map(|node| node["host"].as_str()));
        used.sort_unstable();
        let held = claims.remove(name).unwrap_or_default();
        let is_sound = match cluster["status"]["phase"].as_str() {
            Some("Installing") => held.len() == wanted && used == held,
            Some("Pending") => held.is_empty() && wanted > free,
            _ => false,
        };
        if !is_sound {
            return Err(format!("{name} wants {wanted}, uses {used:?} and holds {held:?}, with {free} free"));
        }
    }
    if claims.is_empty() { Ok(()) } else { Err(format!("stranded: {claims:?}")) }
}

fn kill_at_random(site: &Site, random: &mut fastrand::Rng) {
    for _ in 0..8 {
        sleep(Duration::from_millis(random.u64(0..900)));
        site.restart();
    }
}

#[test]
fn fifty_clusters_share_out_a_hundred_hosts_with_none_shared_or_stranded() {
    let site = Site::stopped(&Vec::from_iter(1..=HOSTS));
    let clusters = Vec::from_iter(
        (0..CLUSTERS).map(|n| site.apply(&format!("c{n}"), pools(&[pool("node", "master", size(n), json!({}))]))),
    );
    let mut random = fastrand::Rng::with_seed(6);
    site.start(&[]);
    kill_at_random(&site, &mut random);
    eventually(|| settled(&site));
    assert!(clusters.iter().all(|cluster| cluster.jobs().len() <= 1));

    // What the first clusters give up goes to those that waited.
    clusters[..20].iter().for_each(Cluster::delete);
    kill_at_random(&site, &mut random);
    clusters[..20].iter().for_each(Cluster::await_gone);
    eventually(|| settled(&site));
    assert!(clusters[20..].iter().all(|cluster| cluster.jobs().len() == 1));
}
