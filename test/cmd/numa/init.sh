#!/bin/busybox sh
# This script is the guest's PID 1. The kernel command line sets CLUSTER_TIMEOUT_MULTIPLIER and KUBE.
/bin/busybox --install -s /bin
export PATH=/bin HOME=/root CLUSTER_ARTIFACTS=/artifacts

run_tests() (
	set -e
	mount -t proc proc /proc
	mount -t sysfs sysfs /sys
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	mkdir /dev/pts /dev/shm
	mount -t devpts devpts /dev/pts
	for module in /modules/*; do insmod "$module"; done
	echo root:x:0:0::/root:/bin/sh >/etc/passwd
	echo 127.0.0.1 localhost >/etc/hosts
	touch /etc/resolv.conf
	ln -s /run /var/run
	hostname guest
	echo "Linux $(uname -r) has booted. Starting the cluster, which takes minutes under emulation..."
	/bin/numa.test -test.v
)

mount -t devtmpfs devtmpfs /dev
# The test output goes to ttyS1, which separates it from the kernel console on ttyS0.
{
	run_tests
	echo "guest exit status: $?"
} </dev/null >/dev/ttyS1 2>&1
reboot -f
