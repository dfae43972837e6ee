//! Real files, and a clock of the test's own.

use std::{fs, io::Write, os::unix::fs::symlink};

use tempfile::TempDir;

use super::*;
use crate::domain::{Mac, Scope, not_synced_reason, resolve};

const A: &str = "02:00:00:00:00:0a";
const B: &str = "02:00:00:00:00:0b";
const KEA_HEADER: &str = "address,hwaddr,valid_lifetime,expire,state\n";

fn isc(mac: &str, host: u8) -> String {
    format!("lease 192.0.2.{host} {{\n  ends never;\n  binding state active;\n  hardware ethernet {mac};\n}}\n")
}

fn dnsmasq(mac: &str, host: u8) -> String {
    format!("4102444800 {mac} 192.0.2.{host} * *\n")
}

fn kea(mac: &str, host: u8, lifetime: u32) -> String {
    format!("{KEA_HEADER}192.0.2.{host},{mac},{lifetime},4102444800,0\n")
}

/// `A=5` for each MAC that resolves, with `?` after it if no Job may start on it.
fn describe_index(index: &HostIndex) -> String {
    let scope = Scope { now: Timestamp::now().as_second(), ..Scope::default() };
    let entry = |(name, mac): (&str, &str)| {
        let resolution = resolve(index, mac.parse::<Mac>().unwrap(), &scope);
        let host = resolution.address()?.to_string().replace("192.0.2.", "");
        Some(format!("{name}={host}{}", if not_synced_reason(index, &resolution, &scope).is_some() { "?" } else { "" }))
    };
    [("A", A), ("B", B)].into_iter().filter_map(entry).collect::<Vec<_>>().join(" ")
}

struct Rig {
    folder: TempDir,
    follower: Follower,
    shared_index: SharedIndex,
    now: Instant,
    state: SourceState,
}

impl Rig {
    /// Follows `name` in a folder of these files; the empty name is the folder itself.
    fn new(name: &str, files: &[(&str, &str)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let follower = Follower::new(&folder.path().join(name));
        let rig = Self {
            folder,
            follower,
            shared_index: SharedIndex::new(|_| {}),
            now: Instant::now(),
            state: SourceState::Syncing,
        };
        files.iter().for_each(|(name, text)| rig.write(name, text));
        rig
    }

    fn following(text: &str) -> Self {
        let mut rig = Self::new("leases", &[("leases", text)]);
        rig.wait(2);
        rig
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Truncates and rewrites in place, and makes sure that a coarse time stamp has moved.
    fn write(&self, name: &str, text: &str) {
        let database = Database::named(&self.path(name));
        let before = database.stamp();
        while database.stamp() == before {
            fs::write(&database.path, text).unwrap();
        }
    }

    fn append(&self, name: &str, text: &str) {
        fs::File::options().append(true).open(self.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn poll(&mut self) -> String {
        self.now += POLL;
        self.state = self.follower.poll(&self.shared_index, self.now);
        self.shared_index.set_state(&instance(&self.follower.path), self.state.clone());
        describe_index(&self.shared_index.index())
    }

    fn wait(&mut self, seconds: u32) -> String {
        (1..seconds * 4).for_each(|_| _ = self.poll());
        self.poll()
    }

    #[track_caller]
    fn cause(&self) -> &str {
        let SourceState::Failing(cause) = &self.state else { panic!("not failing but {:?}", self.state) };
        cause
    }

    fn read_once(&self) -> Result<String, String> {
        let mut index = HostIndex::default();
        read_once(std::slice::from_ref(&self.follower.path), &mut index).map_err(|error| describe(&error))?;
        Ok(describe_index(&index))
    }
}

#[test]
fn a_source_is_ready_only_once_its_file_has_been_seen_at_rest() {
    let mut rig = Rig::new("leases", &[("leases", "")]);
    rig.poll();
    assert_eq!(rig.state, SourceState::Syncing);
    rig.write("leases", &dnsmasq(A, 5));
    assert_eq!(rig.poll(), "A=5?");
    assert_eq!(rig.poll(), "A=5");
}

#[test]
fn what_is_appended_counts_at_once_and_only_when_whole() {
    let mut rig = Rig::following(&isc(A, 5));
    let block = isc(B, 5);
    let (most, end) = block.split_at(block.len() - 2);
    rig.append("leases", most);
    assert_eq!((rig.poll(), rig.wait(60)), ("A=5".into(), "A=5".into()));
    rig.append("leases", end);
    assert_eq!(rig.poll(), "B=5");
}

#[test]
fn no_stage_of_a_rewrite_drops_or_invents_an_address() {
    let libvirt =
        |mac, host| format!(r#"{{"ip-address": "192.0.2.{host}", "mac-address": "{mac}", "expiry-time": 0}}"#);
    // In the journals, B's record for .51 is history that a later record cancels.
    for text in [
        [isc(B, 51), isc(A, 51), isc(B, 62)].concat(),
        [kea(B, 51, 60), kea(A, 51, 60), kea(B, 62, 60)].concat(),
        [dnsmasq(A, 51), dnsmasq(B, 62)].concat(),
        format!("[{},\n{}]\n", libvirt(A, 51), libvirt(B, 62)),
    ] {
        let mut rig = Rig::following(&text);
        for length in 0..text.len() {
            rig.write("leases", &text[..length]);
            assert_eq!(rig.poll().replace('?', ""), "A=51 B=62", "{:?}", &text[..length]);
        }
        rig.write("leases", &text);
        assert_eq!(rig.poll(), "A=51 B=62");
    }
}

#[test]
fn a_lease_that_is_gone_is_first_unconfirmed_and_then_dropped() {
    let mut rig = Rig::following(&(dnsmasq(A, 5) + &dnsmasq(B, 6)));
    rig.write("leases", &dnsmasq(B, 6));
    assert_eq!(rig.wait(4), "A=5? B=6");
    assert_eq!(rig.wait(2), "B=6");
    rig.write("leases", "");
    assert_eq!(rig.wait(6), "");
}

#[test]
fn a_file_left_cut_short_never_drops_what_came_after_the_cut() {
    let mut rig = Rig::following(&(dnsmasq(A, 5) + &dnsmasq(B, 6)));
    rig.write("leases", &(dnsmasq(A, 5) + "4102444800 02:0"));
    assert_eq!(rig.wait(120), "A=5 B=6?");
}

#[test]
fn a_file_renamed_into_place_is_followed() {
    let mut rig = Rig::following(&isc(A, 5));
    rig.write("leases.1700000000", &isc(A, 9));
    rig.rename("leases.1700000000", "leases");
    assert_eq!(rig.poll(), "A=5?");
    assert_eq!(rig.wait(1), "A=9");
}

#[test]
fn a_server_that_never_rests_is_still_followed() {
    let mut rig = Rig::following(&dnsmasq(A, 5));
    for tick in 0..30 {
        rig.write("leases", &format!("{} {A} 192.0.2.5 * *\n{}", 4_102_444_801u64 + tick, dnsmasq(B, 6)));
        assert!(["A=5", "A=5 B=6"].contains(&rig.poll().as_str()));
    }
    assert_eq!(describe_index(&rig.shared_index.index()), "A=5 B=6");
}

#[test]
fn a_config_map_volume_is_followed_by_file_or_by_folder() {
    for name in ["dhcpd.leases", ""] {
        let mut rig = Rig::new(name, &[]);
        symlink("..data/dhcpd.leases", rig.path("dhcpd.leases")).unwrap();
        for (version, host) in [("..1", 5), ("..2", 9)] {
            fs::create_dir(rig.path(version)).unwrap();
            rig.write(&format!("{version}/dhcpd.leases"), &isc(A, host));
            symlink(version, rig.path("..data_tmp")).unwrap();
            rig.rename("..data_tmp", "..data");
            assert_eq!(rig.wait(2), format!("A={host}"));
        }
    }
}

#[test]
fn a_file_may_come_late_and_go_missing_for_a_while() {
    let mut rig = Rig::new("leases", &[]);
    assert_eq!((rig.wait(1), &rig.state), (String::new(), &SourceState::Absent));
    rig.write("leases", &isc(A, 5));
    assert_eq!(rig.wait(2), "A=5");

    rig.rename("leases", "away");
    assert_eq!((rig.poll(), &rig.state), ("A=5?".into(), &SourceState::Ready));
    assert_eq!(rig.wait(120), "A=5?");
    assert!(rig.cause().contains("No such file"));
    rig.rename("away", "leases");
    assert_eq!(rig.poll(), "A=5");
}

#[test]
fn a_file_that_turns_bad_fails_and_keeps_its_last_leases() {
    let mut rig = Rig::following(&isc(A, 5));
    rig.append("leases", "nonsense;\n");
    assert_eq!(rig.wait(4), "A=5?");
    assert!(rig.cause().contains("leases: line 6: expected a declaration"), "{}", rig.cause());
    rig.write("leases", &(isc(A, 5) + &isc(B, 6)));
    assert_eq!(rig.poll(), "A=5 B=6");
}

#[test]
fn keas_cleanup_changes_nothing_at_any_step() {
    for name in ["kea4.csv", ""] {
        let mut rig = Rig::new(name, &[("kea4.csv.2", &(kea(A, 5, 60) + &kea(B, 4, 60))), ("kea4.csv", &kea(B, 4, 0))]);
        rig.append("kea4.csv", &kea(B, 6, 60));
        assert_eq!(rig.wait(2), "A=5 B=6");
        let steps: [&dyn Fn(&Rig); 7] = [
            &|rig| rig.rename("kea4.csv", "kea4.csv.1"),
            &|rig| rig.write("kea4.csv", KEA_HEADER),
            &|rig| rig.write("kea4.csv.output", &kea(B, 6, 60)),
            &|rig| rig.append("kea4.csv.output", &kea(A, 5, 60)),
            &|rig| rig.rename("kea4.csv.output", "kea4.csv.completed"),
            &|rig| fs::remove_file(rig.path("kea4.csv.1")).unwrap(),
            &|rig| rig.rename("kea4.csv.completed", "kea4.csv.2"),
        ];
        for step in steps {
            step(&rig);
            assert_eq!((rig.poll(), rig.read_once()), ("A=5 B=6".into(), Ok("A=5 B=6".into())));
        }
    }
}

#[test]
fn a_folder_gives_its_lease_files_and_not_their_backups_or_neighbours() {
    let stale = isc(B, 1);
    let mut rig = Rig::new(
        "",
        &[
            ("dhcpd.leases", &isc(A, 5)),
            ("dhcpd.leases~", &stale),
            ("dhcpd.leases.1", &stale),
            ("dhcpd.leases.1700000000", &stale),
            ("dhclient.eth0.leases", "lease {\n}\n"),
            ("virbr0.macs", r#"[{"domain": "a"}]"#),
            ("notes", "ask the network team"),
            ("site-10.0.0.1", &dnsmasq(B, 6)),
        ],
    );
    assert_eq!((rig.wait(2), rig.read_once()), ("A=5 B=6".into(), Ok("A=5 B=6".into())));

    fs::remove_file(rig.path("site-10.0.0.1")).unwrap();
    assert_eq!(rig.wait(20), "A=5 B=6?");
    assert_eq!(rig.wait(20), "A=5");
}

#[test]
fn what_is_no_lease_file_is_an_error_and_never_no_leases() {
    for (name, files, expected) in [
        ("notes", &[("notes", "hello")][..], "notes: line 1: not a lease file"),
        ("", &[("a.leases", "hello"), ("b.leases", "")], "a.leases: line 1: not a lease file"),
    ] {
        let mut rig = Rig::new(name, files);
        rig.wait(1);
        assert!(rig.cause().contains(expected), "{}", rig.cause());
        assert_eq!(rig.read_once(), Err(rig.cause().into()));
    }
    assert!(Rig::new("", &[("notes", "hello")]).read_once().unwrap_err().ends_with("holds no lease file"));
    assert!(Rig::new("absent", &[]).read_once().unwrap_err().contains("No such file"));

    let rig = Rig::new("huge", &[]);
    fs::File::create(rig.path("huge")).unwrap().set_len(crate::leases::MAX_FILE_BYTES + 1).unwrap();
    assert!(rig.read_once().unwrap_err().contains("larger than the limit of 512 MiB"));
}

#[test]
fn a_lease_taken_back_early_is_no_evidence() {
    assert_eq!(Rig::following(&isc(A, 5).replace("active", "free")).shared_index.index().macs().count(), 0);
    let lapsed = isc(A, 5).replace("active", "free").replace("never", "epoch 60");
    assert_eq!(Rig::following(&lapsed).shared_index.index().macs().count(), 1);
}
