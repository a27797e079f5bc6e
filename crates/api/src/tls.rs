//! TLS for both ends, from PEM files. Files are read again, so a renewal needs no restart.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use rustls::{
    ClientConfig, NamedGroup, RootCertStore, ServerConfig,
    client::verify_server_name,
    pki_types::{
        CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, UnixTime,
        pem::PemObject,
    },
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{io::AsyncBufReadExt, time::timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use webpki::{CertRevocationList, EndEntityCert, KeyUsage, OwnedCertRevocationList};

use crate::{Address, Dial, Io, Tcp};

const TIME_FOR_FIRST_WORDS: Duration = Duration::from_secs(1);
const HTTP2: &[u8] = b"h2";
const HTTP1: &[u8] = b"http/1.1";

/// Never quotes the file, which may hold a key.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct BadFile {
    path: PathBuf,
    cause: String,
}

fn blame<E: ToString>(path: &Path) -> impl Fn(E) -> BadFile {
    move |cause| BadFile { path: path.into(), cause: cause.to_string() }
}

/// A certificate, with any intermediates after it, and its key.
#[derive(Debug, Clone)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

/// A certificate that the CA has vouched for.
#[derive(Debug, Clone)]
pub struct Verified(CertificateDer<'static>);

impl Verified {
    pub fn fingerprint(&self) -> String {
        blake3::hash(&self.0).to_string()
    }

    pub fn has_expired(&self) -> bool {
        // The dates are judged first, so with no CA to try this checks no signature.
        let judge = |parsed: EndEntityCert<'_>| {
            let (now, usage) = (UnixTime::now(), KeyUsage::client_auth());
            parsed.verify_for_usage(&[], &[], &[], now, usage, None, None).map(drop)
        };
        let verdict = EndEntityCert::try_from(&self.0).and_then(judge);
        matches!(verdict, Err(webpki::Error::CertExpired { .. }))
    }

    pub fn names(&self, node: &str) -> bool {
        let parsed = ParsedCertificate::try_from(&self.0).ok();
        parsed
            .zip(ServerName::try_from(node).ok())
            .is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

/// Whether a certificate can be made out to this name.
pub fn can_name(node: &str) -> bool {
    ServerName::try_from(node).is_ok()
}

/// The serial number of each certificate in a file.
pub fn serial_numbers(path: &Path) -> Result<Vec<Vec<u8>>, BadFile> {
    let serial = |der: &CertificateDer| {
        Ok(EndEntityCert::try_from(der).map_err(blame(path))?.serial().into())
    };
    read_pem(path, "certificate")?.iter().map(serial).collect()
}

fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, BadFile> {
    let items = Some(read_any_pem(path)?).filter(|items| !items.is_empty());
    items.ok_or(format!("holds no {what} in PEM")).map_err(blame(path))
}

fn read_any_pem<T: PemObject>(path: &Path) -> Result<Vec<T>, BadFile> {
    let bytes = std::fs::read(path).map_err(blame(path))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let items = T::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>();
    items.map_err(|_| "is not whole PEM").map_err(blame(path))
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without CMake")]
pub(crate) fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // rustls takes P-384 whenever both ends have it, and it is most of the cost of a handshake.
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    provider.into()
}

fn roots(ca: &Path) -> Result<RootCertStore, BadFile> {
    let mut roots = RootCertStore::empty();
    let certificates = read_pem(ca, "certificate")?;
    certificates
        .into_iter()
        .try_for_each(|certificate| roots.add(certificate))
        .map_err(blame(ca))
        .map(|()| roots)
}

fn client_verifier(ca: &Path) -> Result<Arc<dyn ClientCertVerifier>, BadFile> {
    // Users have no certificate. They show a credential with each call.
    WebPkiClientVerifier::builder_with_provider(roots(ca)?.into(), ring())
        .allow_unauthenticated()
        .build()
        .map_err(blame(ca))
}

/// Checks a node's certificate as a coordinator would.
pub fn verify_node(ca: &Path, certificate: &[u8]) -> Result<Verified, BadFile> {
    let certificate = CertificateDer::from(certificate.to_vec());
    let verdict = client_verifier(ca)?.verify_client_cert(&certificate, &[], UnixTime::now());
    verdict.map(|_| Verified(certificate.clone())).map_err(blame(ca))
}

impl Identity {
    fn configure<Config>(
        &self,
        with: impl FnOnce(
            Vec<CertificateDer<'static>>,
            PrivateKeyDer<'static>,
        ) -> Result<Config, rustls::Error>,
    ) -> Result<Config, BadFile> {
        let chain = read_pem(&self.certificate, "certificate")?;
        let key = read_pem(&self.key, "unencrypted private key")?.swap_remove(0);
        let unfit = |error| format!("does not fit {}: {error}", self.certificate.display());
        with(chain, key).map_err(unfit).map_err(blame(&self.key))
    }
}

pub struct Acceptor {
    grpc: TlsAcceptor,
    pages: TlsAcceptor,
    /// From the CA's file, which is trusted as it stands. rustls would read only one list for each
    /// issuer's name, and only during a handshake.
    revocation_lists: Vec<CertRevocationList<'static>>,
}

impl Acceptor {
    pub fn load(ca: &Path, identity: &Identity) -> Result<Self, BadFile> {
        let builder = ServerConfig::builder_with_provider(ring())
            .with_safe_default_protocol_versions()
            .map_err(blame(ca))?
            .with_client_cert_verifier(client_verifier(ca)?);
        let mut config = identity.configure(|chain, key| builder.with_single_cert(chain, key))?;
        config.alpn_protocols = vec![HTTP2.into()];
        // railcheck's clients never resume a session.
        config.send_tls13_tickets = 0;
        let mut pages = config.clone();
        pages.alpn_protocols = vec![HTTP1.into()];
        let read_list = |der: &CertificateRevocationListDer| {
            let unusable = |error| format!("holds a revocation list that cannot be used: {error}");
            OwnedCertRevocationList::from_der(der)
                .map(Into::into)
                .map_err(unusable)
                .map_err(blame(ca))
        };
        let revocation_lists = read_any_pem(ca)?.iter().map(read_list).collect::<Result<_, _>>()?;
        Ok(Self { grpc: Arc::new(config).into(), pages: Arc::new(pages).into(), revocation_lists })
    }

    pub fn has_revoked(&self, certificate: &Verified) -> bool {
        if self.revocation_lists.is_empty() {
            return false;
        }
        let Ok(parsed) = EndEntityCert::try_from(&certificate.0) else { return true };
        let mut lists =
            self.revocation_lists.iter().filter(|list| list.issuer() == parsed.issuer());
        lists.any(|list| !matches!(list.find_serial(parsed.serial()), Ok(None)))
    }

    pub async fn accept_for_pages<T: Io>(&self, io: T) -> io::Result<impl Io + use<T>> {
        self.pages.accept(io).await
    }

    pub async fn accept<T: Io>(&self, io: T) -> io::Result<(impl Io + use<T>, Option<Verified>)> {
        let stream = self.grpc.accept(io).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok((stream, certificate.map(Verified)))
    }
}

/// Dials over TCP, and checks that the server's certificate names the address's host.
pub struct Tls {
    ca: PathBuf,
    identity: Option<Identity>,
}

impl Tls {
    pub fn new(ca: PathBuf, identity: Option<Identity>) -> Result<Self, BadFile> {
        let tls = Self { ca, identity };
        tls.connector().map(|_| tls)
    }

    fn connector(&self) -> Result<TlsConnector, BadFile> {
        let builder = ClientConfig::builder_with_provider(ring())
            .with_safe_default_protocol_versions()
            .map_err(blame(&self.ca))?
            .with_root_certificates(roots(&self.ca)?);
        let mut config = match &self.identity {
            Some(identity) => {
                identity.configure(|chain, key| builder.with_client_auth_cert(chain, key))?
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![HTTP2.into()];
        Ok(Arc::new(config).into())
    }
}

#[tonic::async_trait]
impl Dial for Tls {
    async fn dial(&self, address: &Address) -> io::Result<Box<dyn Io>> {
        let tcp = Tcp.dial(address).await?;
        let name = ServerName::try_from(address.host.to_string()).map_err(io::Error::other)?;
        let handshake = self.connector().map_err(io::Error::other)?.connect(name, tcp).await;
        let explain =
            |what, error: io::Error| io::Error::new(error.kind(), format!("{what}: {error}"));
        let mut stream = handshake.map_err(|error| explain("TLS", error))?;
        // In TLS 1.3 the server judges a client's certificate after the handshake has ended here.
        // Its first words show the result, which a write of ours could turn into a bare reset.
        if self.identity.is_some()
            && let Ok(Err(error)) = timeout(TIME_FOR_FIRST_WORDS, stream.fill_buf()).await
        {
            return Err(explain("it did not accept this host's certificate", error));
        }
        Ok(Box::new(stream))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_quick_key_exchanges_are_offered() {
        let offered: Vec<_> = ring().kx_groups.iter().map(|group| group.name()).collect();
        assert_eq!(offered, [NamedGroup::X25519, NamedGroup::secp256r1]);
    }
}
