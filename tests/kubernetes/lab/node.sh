#!/bin/sh
# node.sh NAME ADDRESS: process 1 of a node, as root of a user namespace. /mnt holds its files.
set -eu
PATH=/mnt/kubernetes/bin:/mnt/containerd/usr/bin:$PATH
cd /mnt/node

mount -t proc proc /proc
mount -t tmpfs tmpfs /sys/fs/cgroup
for controller in $(cut -d: -f2 /proc/self/cgroup); do
    folder=/sys/fs/cgroup/${controller#name=}
    mkdir "$folder"
    case $controller in name=*) controller=none,$controller ;; esac
    mount -t cgroup -o "$controller" cgroup "$folder"
done
for folder in /run /var/lib /var/log /usr/libexec; do
    mount -t tmpfs -o mode=755 tmpfs $folder
done
mkdir /run/tmp /var/lib/volume
mount --make-rshared /
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd --config containerd.toml &
until [ -S containerd.sock ]; do sleep 0.1; done
kubelet --config kubelet.json --kubeconfig kubeconfig --hostname-override "$1" --node-ip "$2" &
echo started
wait
