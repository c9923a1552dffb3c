//! USB4 routers, the cable between them and the PCIe tunnel.
