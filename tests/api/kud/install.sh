# shellcheck shell=sh
# Goes through KUD's stages in its order, and asks each host what it would be installed with.
# KUD_EXIT_STATUS ends it among the add-ons, after KUD_ERROR on standard error.
echo "$*" >arguments
host_folder="$BPA_KUD_ROOT/$2"
mkdir -p "inventory/$2/group_vars" "inventory/$2/artifacts"
cd "inventory/$2" || exit
cp "$host_folder/hosts.ini" .
echo 'kube_pods_subnet: 10.244.64.0/18' >group_vars/k8s-cluster.yml
ansible -i hosts.ini k8s-cluster -m raw -a 'echo {{ inventory_hostname }} gets pods from {{ kube_pods_subnet }}'
echo "kubeconfig of $2" >artifacts/admin.conf

echo "Installing Kubernetes AddOns"
echo "${KUD_ERROR-}" >&2
[ -z "${KUD_EXIT_STATUS-}" ] || exit "$KUD_EXIT_STATUS"
cp -r artifacts "$host_folder"
