# The runc configuration of one emulated guest. Arguments: $name, $dir, $cgroup, $mac, $qemu.
def disk($file): "-drive", "file=/mnt/\($file),format=raw,if=virtio,cache=unsafe";

{
  ociVersion: "1.0.2",
  root: {path: $qemu, readonly: true},
  process: {
    user: {uid: 0, gid: 0},
    cwd: "/",
    # No KVM: a virtual machine may offer one that never starts a guest.
    args: [
      "/usr/bin/qemu-system-x86_64", "-accel", "tcg", "-smp", "2", "-m", "2048",
      "-nodefaults", "-display", "none", "-serial", "file:/mnt/serial", "-device", "virtio-rng-pci",
      "-kernel", "/mnt/kernel", "-initrd", "/mnt/initrd",
      "-append", "root=/dev/vda rw console=ttyS0 net.ifnames=0 mitigations=off no_timer_check",
      disk("disk"), disk("swap"),
      "-netdev", "tap,id=lab,ifname=\($name),script=no,downscript=no", "-device", "virtio-net-pci,netdev=lab,mac=\($mac),romfile="
    ],
    capabilities: (["CAP_NET_ADMIN"] | {bounding: ., effective: ., permitted: .})
  },
  mounts: [
    {type: "proc", source: "proc", destination: "/proc"},
    {type: "tmpfs", source: "tmpfs", destination: "/dev"},
    {type: "bind", source: $dir, destination: "/mnt", options: ["bind"]}
  ],
  linux: {
    cgroupsPath: $cgroup,
    # It stays on the lab's network, where its tap device is.
    namespaces: [{type: ("pid", "mount")}],
    resources: {devices: [{allow: true, type: "c", major: 10, minor: 200, access: "rwm"}]},
    devices: [{path: "/dev/net/tun", type: "c", major: 10, minor: 200, fileMode: 438}]
  }
}
