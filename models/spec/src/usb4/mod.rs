//! usb4
