# A Flatcar-shaped host: Debian 13 with Flatcar's tools, name and services, and without Debian's package manager.
FROM localhost/lab-sid AS sid
RUN dpkg-deb -x /packages/containerd_*.deb /containerd

FROM localhost/lab-debian13
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    runc iptables nftables ipset conntrack kmod procps curl ca-certificates
COPY --from=sid /containerd/usr/bin /usr/bin
COPY os-release /usr/lib/
COPY config.toml /usr/share/containerd/
COPY containerd.service locksmithd.service /usr/lib/systemd/system/
# Both services are started from /usr, so `systemctl disable` does not keep them from the next boot.
RUN ln -s ../containerd.service ../locksmithd.service /usr/lib/systemd/system/multi-user.target.wants/ \
 && mkdir -p /usr/lib/modules \
 && printf 'AllowUsers core\nPasswordAuthentication no\n' >/etc/ssh/sshd_config.d/flatcar.conf \
 && rm -rf /usr/bin/apt* /usr/bin/dpkg* /usr/sbin/dpkg* /usr/bin/perl* /usr/lib/apt /etc/apt /etc/dpkg /etc/debian_version \
    /var/lib/apt /var/lib/dpkg /var/cache/apt /etc/systemd/system/timers.target.wants/dpkg-*
