# The layer under every image in the lab's registry: BusyBox, libc, and what kube-proxy calls.
ARG BASE

FROM ${BASE} AS collect
RUN apt-get update && apt-get install -y --no-install-recommends iptables nftables
COPY --from=tools busybox /out/bin/busybox
RUN set -- /usr/sbin/nft /usr/sbin/xtables-nft-multi /usr/lib/*/xtables/*.so /lib/*/libresolv.so.2 \
      /lib/*/libpthread.so.0 /lib/*/libdl.so.2 \
 && cp -L --parents "$@" /etc/protocols $(ldd "$@" | grep -o '/[^ ]* (' | tr -d '(' | sort -u) /out \
 && for name in iptables ip6tables; do for suffix in "" -save -restore; do \
      ln -s xtables-nft-multi "/out/usr/sbin/$name$suffix"; done; done \
 && chroot /out /bin/busybox --install -s /bin \
 && install -d -m 1777 /out/tmp

FROM scratch
COPY --from=collect /out /
ENV PATH=/usr/local/bin:/usr/sbin:/bin
