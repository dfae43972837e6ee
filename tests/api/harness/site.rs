//! One test's world: a namespace, a rack of machines, a lease file and an operator process.

use std::{
    cell::{Cell, Ref, RefCell},
    fs,
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use tempfile::TempDir;

use super::{history::History, *};

pub const SSH_SECRET: &str = "ssh-key-secret";

/// When it is dropped, it checks the rules that hold in every test on everything that happened in the namespace.
pub struct Site {
    namespace: Namespace,
    pub rack: Rack,
    folder: TempDir,
    operator: RefCell<Option<Replica>>,
    /// Whether the test itself makes the API server refuse the operator.
    pub is_faulty: Cell<bool>,
    pub resources: [History; 2],
    pub(super) jobs: History,
}

impl Site {
    /// With the operator running, an SSH Secret, and BareMetalHosts in these slots.
    pub fn with_hosts(slots: &[u8]) -> Self {
        let site = Self::stopped(slots);
        site.start(&[]);
        site
    }

    /// The same, before the operator is started.
    pub fn stopped(slots: &[u8]) -> Self {
        let site = Self::on(ControlPlane::shared());
        for slot in slots {
            site.create(site.machine(*slot).host());
        }
        site
    }

    pub fn on(plane: Arc<ControlPlane>) -> Self {
        static NEXT: AtomicU16 = AtomicU16::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        // The addresses from 198.19.200.0 are those of the test with very many hosts.
        assert!(id < 256 + 200, "out of racks");
        Self::numbered(plane, id)
    }

    /// The same namespace and rack in another control plane, with an SSH key of its own.
    pub fn twin(&self, plane: Arc<ControlPlane>) -> Self {
        Self::numbered(plane, self.rack.0)
    }

    fn numbered(plane: Arc<ControlPlane>, id: u16) -> Self {
        let namespace = Namespace::make(plane, &format!("site-{id}"));
        let site = Self {
            rack: Rack(id),
            folder: tempfile::tempdir().unwrap(),
            is_faulty: Cell::new(false),
            operator: RefCell::new(None),
            resources: ["Provisioning", "Software"].map(|kind| History::record(&namespace, kind)),
            jobs: History::record(&namespace, "Job"),
            namespace,
        };
        site.write_leases(&[]);
        generate_key(&site.file("id_rsa"));
        site.create(site.ssh_secret());
        site
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn machine(&self, slot: u8) -> Machine {
        self.rack.machine(slot)
    }

    pub fn spec(&self, masters: &[u8], workers: &[u8]) -> Value {
        self.rack.spec(masters, workers)
    }

    pub fn ssh_secret(&self) -> Value {
        let keys = json!({"id_rsa": read(self.file("id_rsa")), "id_rsa.pub": read(self.file("id_rsa.pub"))});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SSH_SECRET}, "stringData": keys})
    }

    /// Replaces the lease file by renaming, as dhcpd does.
    pub fn write_leases(&self, blocks: &[String]) {
        fs::write(self.file("leases.new"), format!("authoring-byte-order little-endian;\n{}", blocks.concat()))
            .unwrap();
        fs::rename(self.file("leases.new"), self.file("dhcpd.leases")).unwrap();
    }

    /// The `consumerRef` of the BareMetalHost in a slot.
    pub fn claim_on(&self, slot: u8) -> Value {
        self.await_object("BareMetalHost", &self.machine(slot).name)["spec"]["consumerRef"].take()
    }

    /// Starts an operator that sees only this namespace, and returns once it says that it is ready.
    pub fn start(&self, flags: &[&str]) {
        self.adopt(self.replica(&self.plane.file("operator.conf"), &[&["--no-leader-election"], flags].concat()));
    }

    /// The same with this WATCH_NAMESPACE, and no other limit.
    pub fn start_watching(&self, namespace: &str, flags: &[&str]) {
        let mut command = self.operator_command(&self.plane.file("operator.conf"));
        command.arg("--no-leader-election").args(flags).env("WATCH_NAMESPACE", namespace);
        self.adopt(Replica::start(command, &self.file("operator.log")));
    }

    /// An operator that sees only this namespace, and stands for its Lease. It is the caller's to wait for and stop.
    pub fn replica(&self, kubeconfig: &Path, flags: &[&str]) -> Replica {
        let (here, mut command) = (self.name.as_str(), self.operator_command(kubeconfig));
        command.args(["--host-namespace", here, "--kud-namespace", here, "--lease-name", here]).args(flags);
        command.env("WATCH_NAMESPACE", here);
        Replica::start(command, &self.file("operator.log"))
    }

    fn operator_command(&self, kubeconfig: &Path) -> Command {
        let mut command = self.command(&bpa_path(), kubeconfig);
        command.args(["run", "--leases"]).arg(self.file("dhcpd.leases"));
        command
    }

    pub fn adopt(&self, operator: Replica) {
        assert!(self.operator.replace(Some(operator.ready())).is_none(), "an operator was running already");
    }

    pub fn operator(&self) -> Ref<'_, Replica> {
        Ref::map(self.operator.borrow(), |operator| operator.as_ref().unwrap())
    }

    pub(super) fn has_operator(&self) -> bool {
        self.operator.borrow().is_some()
    }

    /// Takes over the operator's process. Dropping it is a crash.
    pub fn take_operator(&self) -> Replica {
        self.operator.take().unwrap()
    }

    pub fn kill_operator(&self) {
        drop(self.take_operator());
    }

    pub fn restart(&self) {
        self.kill_operator();
        self.start(&[]);
    }

    pub fn operator_log(&self) -> String {
        fs::read_to_string(self.file("operator.log")).unwrap_or_default()
    }
}

impl Deref for Site {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let log = self.operator_log();
        // The test runner shows this only for a test that failed.
        let without_watch_events = Vec::from_iter(log.lines().filter(|line| !line.contains("TRACE")));
        println!("--- the operator's log in {}\n{}", self.name, without_watch_events.join("\n"));
        if std::thread::panicking() {
            return;
        }
        assert!(self.operator.take().is_none_or(|mut operator| operator.is_running()), "the operator exited");
        assert!(!log.contains("panicked"), "the operator panicked");
        if !self.is_faulty.get() {
            assert!(!log.contains("is forbidden: User"), "the operator needs a permission that deploy/ does not give");
            self.resources.iter().for_each(|history| history.assert_never("WriteFailed"));
        }
        self.resources.iter().for_each(History::assert_sound_statuses);
        self.jobs.assert_one_live_job_per_cluster();
    }
}
