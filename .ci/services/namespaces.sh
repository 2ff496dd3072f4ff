# The cluster tests make network namespaces of their own, and join them with veth pairs.
debian iproute2 util-linux
