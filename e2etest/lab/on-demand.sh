# shellcheck shell=bash
# The parts of the cache that only some kinds of host need. Each is built at its first use, from inside the lab.

# on_demand PART: prints its folder, which is named after its inputs.
on_demand() {
  local dir
  dir=$PREPARED/$1-$(find "$LAB/parts" -path "$LAB/parts/$1/*" -type f | LC_ALL=C sort | xargs -rd '\n' cat | sha256sum | cut -c1-12)
  [[ -e $dir ]] || outside "$REPO/e2etest/lab.sh" call building build_part "$1" "$dir" >&2 </dev/null || die "could not build $1"
  echo "$dir"
}

# build_part PART FOLDER
build_part() {
  [[ ! -e $2 ]] || return 0
  say "Building $1, for its first use"
  rm -rf "$2.partial"
  "build_$1" "$2.partial"
  mv "$2.partial" "$2"
}

# on_debian13 COMMAND...: with Debian 13 as the base image.
on_debian13() {
  local BASE_IMAGE=$BASE_IMAGE-trixie
  bootstrap_base trixie
  "$@"
}

build_debian13() { on_debian13 prepare_debian debian13 "$1"; }

# The mirror is the machine's, so the machine's apt says whether its index may be old.
sid_image() {
  local check=true
  eval "$(apt-config shell check Acquire::Check-Valid-Until/b)"
  build_image --build-arg "CHECK_VALID_UNTIL=$check" -t lab-sid "$LAB/parts/sid"
}

build_sid() {
  sid_image
  rm -rf "$PREPARED/files/apt/sid"
  export_repository lab-sid "$PREPARED/files/apt/sid"
  mkdir "$1"
}

build_keepalived() {
  build_image --target host -t lab-debian12 "$LAB/host"
  build_image -t lab-keepalived "$LAB/parts/keepalived"
  rm -rf "$PREPARED/files/apt/keepalived"
  export_repository lab-keepalived "$PREPARED/files/apt/keepalived"
  mkdir "$1"
}

build_flatcar() {
  on_debian13 build_image --target host -t lab-debian13 "$LAB/host"
  sid_image
  export_part flatcar "$1"
}

build_guest() {
  build_image --target host -t lab-debian12 "$LAB/host"
  export_part guest "$1"
}

build_qemu() { export_part qemu "$1"; }

# export_part PART FOLDER
export_part() {
  build_image -t "lab-$1" "$LAB/parts/$1"
  export_image "lab-$1" /. "$2"
}
