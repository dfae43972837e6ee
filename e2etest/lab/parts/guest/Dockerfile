# A Debian 12 host that boots Debian's own kernel, with swap on.
FROM localhost/lab-debian12
ARG DEBIAN_FRONTEND=noninteractive
# A small initramfs, since the emulator has to unpack it.
RUN apt-get update \
 && apt-get install -y --no-install-recommends initramfs-tools zstd \
 && printf 'MODULES=list\nRESUME=none\n' >/etc/initramfs-tools/conf.d/lab \
 && printf 'virtio_pci\nvirtio_blk\n' >>/etc/initramfs-tools/modules \
 && apt-get install -y --no-install-recommends linux-image-cloud-amd64 \
 && systemctl unmask systemd-sysctl.service systemd-modules-load.service apparmor.service \
 && echo '/dev/vdb none swap sw 0 0' >/etc/fstab \
 && rm -rf /var/lib/apt/lists/* /var/cache/apt/*
