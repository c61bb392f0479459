//! Running it: explain, logs, reloads, shutdown, TLS and the manual.

mod access_log;
mod explain;
mod manual;
mod protocols;
mod reasons;
mod reload;
mod shutdown;
mod spans;
mod status;
