#!/bin/sh
# The lab has etcd 3.5 under every tag, and kubeadm picks flags by tag: give 3.6's flags their 3.5 names.
for flag; do
  shift
  case $flag in
    --feature-gates=InitialCorruptCheck=true) flag=--experimental-initial-corrupt-check=true ;;
    --watch-progress-notify-interval=*) flag=--experimental-${flag#--} ;;
  esac
  set -- "$@" "$flag"
done
# Every host shares one disk. A later --unsafe-no-fsync=false wins.
exec /opt/etcd --unsafe-no-fsync "$@"
