//! The driver's command-line tool, cudabridge-cli.
