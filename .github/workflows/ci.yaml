name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The lab needs Debian's apt, root, and a file system that can hold overlays. On cgroup v2 it also needs to see the
    # cgroup above its own, since one that holds processes cannot hand controllers down.
    container:
      image: rust:1.95-bookworm
      options: --privileged --cgroupns host --init
      volumes: ["/lib/modules:/lib/modules:ro"]
    steps:
      - uses: actions/checkout@v4
        # The API check takes its baseline from the history.
        with: {fetch-depth: 0}
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: git config --global --add safe.directory "$PWD" && rustup component add clippy rustfmt && apt-get update
      - name: Load the module that the lab's hosts need and may not load
        run: apt-get install -y --no-install-recommends kmod && modprobe br_netfilter
      - run: .ci/run

  publish:
    if: github.ref_type == 'tag'
    needs: check
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Log in
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          USERNAME: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to HOST/PATH}"
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
      - name: Publish the images and the chart
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: scripts/publish.sh "$REGISTRY" "$GITHUB_REF_NAME"
