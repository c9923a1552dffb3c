//! PCI Express links, ports, switches and endpoints.
