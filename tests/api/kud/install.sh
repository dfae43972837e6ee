# shellcheck shell=sh
# Does what KUD does with an inventory, and asks each host what it would be installed with.
echo "$*" >arguments
cd "$BPA_KUD_ROOT/$2" || exit
mkdir -p group_vars artifacts
echo 'kube_pods_subnet: 10.244.64.0/18' >group_vars/k8s-cluster.yml
ansible -i hosts.ini k8s-cluster -m raw -a 'echo {{ inventory_hostname }} gets pods from {{ kube_pods_subnet }}'
echo "kubeconfig of $2" >artifacts/admin.conf
exit "${KUD_EXIT_STATUS:-0}"
