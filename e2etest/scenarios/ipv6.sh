# shellcheck shell=bash
# Hosts that have only IPv6, with kube-proxy in its nftables mode.

has_proxy_table() { on_host "$1" nft list tables | grep kube-proxy; }

operator_reads_leases no
start_hosts --ipv6 27 28
for n in 27 28; do bare_metal_host $n; done
provision "$NAME" "{masters: $(nodes master-1=27), workers: $(nodes worker-1=28),
  vars: (\$vars * {kubeadm_proxy_config: {mode: \"nftables\"}})}"
verify
expect "pods have IPv6 addresses" matches '^(fd00:10:244:[0-9a-f:]+ ?)+$' \
  guest "$NAME" -n kube-system get pods -l k8s-app=kube-dns -o 'jsonpath={.items[*].status.podIP}'

say "Deleting with Reset"
# Only this check needs nft on a host.
add_packages 28 nftables
expect "kube-proxy has its table" has_proxy_table 28
on_host 28 mv /usr/sbin/nft /usr/sbin/nft.hidden
edit '{deletionPolicy: "Reset"}'
delete_provisioning
on_host 28 mv /usr/sbin/nft.hidden /usr/sbin/nft
for n in 27 28; do expect "host $n is reset" is_reset $n; done
expect "the table is gone" not has_proxy_table 28
