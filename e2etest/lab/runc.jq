# The runc configuration of one lab host. Arguments: $name, $dir, $cgroup, $leases, $kind.
def mount($type; $at; $options): {type: $type, source: $type, destination: $at, options: $options};
def bind($from; $at; $mode): {type: "bind", source: $from, destination: $at, options: ["bind", $mode]};

# Nothing that loads modules, sets the clock or reboots. SYS_RESOURCE is left out because root may lack it.
("CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_BROADCAST NET_ADMIN "
 + "NET_RAW IPC_LOCK IPC_OWNER SYS_CHROOT SYS_PTRACE SYS_ADMIN SYS_NICE MKNOD LEASE AUDIT_WRITE SETFCAP"
 | split(" ") | map("CAP_" + .)) as $capabilities
| {
  ociVersion: "1.0.2",
  hostname: $name,
  root: {path: "root"},
  process: {
    user: {uid: 0, gid: 0},
    cwd: "/",
    args: ["/sbin/lab-init"],
    env: ["container=lab", "HOME=/root", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"],
    capabilities: {bounding: $capabilities, effective: $capabilities, permitted: $capabilities}
  },
  mounts: [
    mount("proc"; "/proc"; []),
    mount("sysfs"; "/sys"; ["ro"]),
    mount("cgroup"; "/sys/fs/cgroup"; ["rw"]),
    mount("tmpfs"; "/run"; ["mode=755"]),
    mount("tmpfs"; "/dev"; ["mode=755"]),
    mount("tmpfs"; "/dev/shm"; []),
    mount("mqueue"; "/dev/mqueue"; []),
    mount("devpts"; "/dev/pts"; ["newinstance", "ptmxmode=0666", "mode=0620", "gid=5"]),
    # The root is an overlay, which cannot hold containerd's overlays.
    bind($dir + "/var"; "/var"; "rw"),
    bind($leases; "/srv/dhcp"; "ro")
  ],
  linux: {
    # Relative, so that the host stays under the caller's own limits.
    cgroupsPath: $cgroup,
    namespaces: [{type: ("pid", "mount", "uts", "ipc", "cgroup", "network")}],
    resources: {devices: [{allow: true, access: "rwm"}]},
    # The kubelet opens the kernel's log. It gets the null device.
    devices: [{path: "/dev/kmsg", type: "c", major: 1, minor: 3, fileMode: 438}],
    readonlyPaths: ["/proc/sysrq-trigger", if $kind == "flatcar" then "/usr" else empty end]
  }
}
