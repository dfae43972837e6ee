# A lab host: a minimal server with SSH, and with neither Python nor anything of Kubernetes.
ARG BASE

FROM ${BASE} AS server
ARG DEBIAN_FRONTEND=noninteractive
RUN apt-get update \
 && apt-get install -y --no-install-recommends systemd systemd-sysv dbus openssh-server sudo iproute2

# What the lab's apt repository offers: an installer's needs, two small packages for the Software resource,
# and what some kinds of host install at their first boot.
FROM server AS packages
RUN mkdir -p /packages/partial \
 && apt-get install -y --no-install-recommends --download-only -o Dir::Cache::archives=/packages \
    containerd runc containernetworking-plugins iptables nftables conntrack socat ethtool kmod procps \
    curl ca-certificates apparmor hello tree python3 python3-apt systemd-resolved firewalld \
 && rm -r /packages/partial /packages/lock

FROM server AS host
COPY init.sh /sbin/lab-init
# The masked units would act on the kernel, which is the machine's. Clones share neither an id nor a host key.
RUN systemctl enable systemd-networkd \
 && systemctl mask systemd-sysctl.service systemd-binfmt.service systemd-modules-load.service systemd-pstore.service \
    systemd-random-seed.service systemd-journald-audit.socket systemd-networkd-wait-online.service \
    proc-sys-fs-binfmt_misc.automount sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount \
    dev-hugepages.mount console-getty.service getty.target fstrim.timer e2scrub_all.timer e2scrub_reap.service \
    apt-daily.timer apt-daily-upgrade.timer apparmor.service \
 && rm -rf /etc/ssh/ssh_host_* /var/lib/dbus/machine-id /var/lib/apt/lists/* /var/cache/apt/* \
 && : > /etc/machine-id
