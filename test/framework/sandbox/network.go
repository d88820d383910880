package sandbox

import "github.com/vishvananda/netlink"

// AddAddress adds an IPv4 address to the sandbox's loopback interface.
func AddAddress(ip string) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	address, err := netlink.ParseAddr(ip + "/32")
	if err != nil {
		return err
	}
	if err := netlink.LinkSetUp(loopback); err != nil {
		return err
	}
	return netlink.AddrAdd(loopback, address)
}
