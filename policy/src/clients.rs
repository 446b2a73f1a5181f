//! The environment variables that point common tools at the proxy and its certificate bundle.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

const PROXY_VARIABLES: &[&str] = &["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy"];

/// Each replaces its tool's roots, so each gets the merged bundle and not our CA alone.
const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE", // OpenSSL, Python, Go, uv, Ruby
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "NODE_EXTRA_CA_CERTS",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "DENO_CERT",
];

/// The variables for a workload that reaches the proxy at `proxy`, and finds the public CA files in `bundle_dir`.
pub fn client_variables(mut proxy: SocketAddr, bundle_dir: Option<&Path>) -> Vec<(&'static str, String)> {
    if proxy.ip().is_unspecified() {
        proxy.set_ip(if proxy.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    let mut variables: Vec<_> = PROXY_VARIABLES.iter().map(|&name| (name, format!("http://{proxy}"))).collect();
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, "localhost,127.0.0.1,::1".into())));
    variables.push(("NODE_USE_ENV_PROXY", "1".into()));

    // The JVM ignores the variables above. It leaves loopback direct by default.
    let (host, port) = (proxy.ip(), proxy.port());
    let mut java =
        format!("-Dhttp.proxyHost={host} -Dhttp.proxyPort={port} -Dhttps.proxyHost={host} -Dhttps.proxyPort={port}");
    if let Some(folder) = bundle_dir {
        let bundle = folder.join("bundle.pem").display().to_string();
        variables.extend(BUNDLE_VARIABLES.iter().map(|&name| (name, bundle.clone())));
        let store = folder.join("truststore.p12").display().to_string();
        let quote = if store.contains(char::is_whitespace) { "\"" } else { "" };
        java += &format!(" -Djavax.net.ssl.trustStore={quote}{store}{quote}");
        java += " -Djavax.net.ssl.trustStoreType=PKCS12 -Djavax.net.ssl.trustStorePassword=changeit";
    }
    variables.push(("JAVA_TOOL_OPTIONS", java));
    // From 3.9 on, Maven's transport reads the JVM's proxy properties only when told to.
    let maven = "-Daether.connector.http.useSystemProperties=true -Daether.transport.apache.useSystemProperties=true";
    variables.push(("MAVEN_OPTS", maven.into()));
    variables
}
