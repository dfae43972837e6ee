# shellcheck shell=bash
# Loads the whole lab.

# shellcheck source=e2etest/lab/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/common.sh"
# shellcheck source=e2etest/lab/prepare.sh
. "$LAB/prepare.sh"
# shellcheck source=e2etest/lab/network.sh
. "$LAB/network.sh"
# shellcheck source=e2etest/lab/on-demand.sh
. "$LAB/on-demand.sh"
# shellcheck source=e2etest/lab/kinds.sh
. "$LAB/kinds.sh"
# shellcheck source=e2etest/lab/guest.sh
. "$LAB/guest.sh"
# shellcheck source=e2etest/lab/hosts.sh
. "$LAB/hosts.sh"
# shellcheck source=e2etest/lab/management.sh
. "$LAB/management.sh"
# shellcheck source=e2etest/lab/site.sh
. "$LAB/site.sh"
# shellcheck source=e2etest/cluster.sh
. "$REPO/e2etest/cluster.sh"
