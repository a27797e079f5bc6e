//! TLS between ends that have no CA. It shows nothing of who the other end is, so each must then
//! prove that with a secret and the connection's [`Binding`].

use std::{io, net::Ipv4Addr, sync::Arc};

use rustls::{
    ClientConfig, DigitallySignedStruct, ServerConfig, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    version::TLS13,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::{Io, tls::ring};

/// RFC 9266.
const BINDING_LABEL: &[u8] = b"EXPORTER-Channel-Binding";

/// The same at both ends of a connection, and different if someone in between reads it.
pub type Binding = [u8; 32];

pub struct Encrypted {
    pub stream: Box<dyn Io>,
    pub binding: Binding,
}

pub struct Acceptor(TlsAcceptor);

impl Acceptor {
    /// Any certificate will do. Both are in DER, the key as PKCS #8.
    pub fn new(certificate: Vec<u8>, key: Vec<u8>) -> io::Result<Self> {
        let builder = ServerConfig::builder_with_provider(ring()).with_protocol_versions(&[&TLS13]);
        let builder = builder.map_err(io::Error::other)?.with_no_client_auth();
        let config = builder
            .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into());
        let mut config = config.map_err(io::Error::other)?;
        config.send_tls13_tickets = 0;
        Ok(Self(Arc::new(config).into()))
    }

    pub async fn accept(&self, io: impl Io) -> io::Result<Encrypted> {
        let stream = self.0.accept(io).await?;
        let binding = stream.get_ref().1.export_keying_material([0; 32], BINDING_LABEL, None);
        Ok(Encrypted { binding: binding.map_err(io::Error::other)?, stream: Box::new(stream) })
    }
}

pub async fn connect(io: impl Io) -> io::Result<Encrypted> {
    let provider = ring();
    let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13]);
    let builder = builder.map_err(io::Error::other)?.dangerous();
    let config = builder.with_custom_certificate_verifier(verifier).with_no_client_auth();
    let name = ServerName::from(Ipv4Addr::UNSPECIFIED);
    let stream = TlsConnector::from(Arc::new(config)).connect(name, io).await?;
    let binding = stream.get_ref().1.export_keying_material([0; 32], BINDING_LABEL, None);
    Ok(Encrypted { binding: binding.map_err(io::Error::other)?, stream: Box::new(stream) })
}

#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
