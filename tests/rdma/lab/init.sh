#!/busybox sh
# Process 1 of a guest. The kernel's command line sets $guest, $address and $shared.
set -e
alias mount='/busybox mount'
for module in /modules/*; do /busybox insmod "$module"; done

/busybox mkdir /host
files=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $files,ro,cache=loose host /host
mount -t 9p -o $files shared "/host$shared"
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs dev /host/dev
/busybox mkdir /host/dev/shm
mount -t tmpfs tmpfs /host/dev/shm
mount -t tmpfs tmpfs /host/run
echo "127.0.0.1 localhost $guest" >/host/run/hosts
mount --bind /host/run/hosts /host/etc/hosts
: >/host/run/resolv.conf
mount --bind /host/run/resolv.conf /host/etc/resolv.conf

/busybox hostname "$guest"
echo 0 | /busybox tee /host/proc/sys/net/ipv6/conf/*/accept_dad >/dev/null
/busybox ip link set lo up
/busybox ip address add "$address" dev eth0
/busybox ip link set eth0 up
ulimit -l unlimited

# A shell for whoever connects, which only the test can: the guests' networks lead nowhere else.
echo "$guest is up"
exec /busybox chroot /host /bin/busybox nc -ll -p 7000 -e /bin/sh
