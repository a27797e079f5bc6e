//! `railcheck certs`

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use railcheck_api::{Address, tls};
use railcheck_model::{Text, hostlist};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams,
    DistinguishedName, DnType,
    ExtendedKeyUsagePurpose::{self, ClientAuth, ServerAuth},
    IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, RevokedCertParams,
};

use crate::{
    exit::{Exit, Failure},
    files,
    keys::new_key,
    output, values,
};

const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 7300;

#[derive(clap::Args)]
#[command(subcommand_negates_reqs = true, disable_help_subcommand = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// The nodes, named as their agents will be, such as gpu[01-64]
    #[arg(value_name = "HOSTLIST", required_unless_present = "coordinator")]
    nodes: Vec<String>,
    /// Every name or address by which clients reach the coordinator. No variable or config file
    /// sets this, since it replaces the coordinator's certificate
    #[arg(long, value_delimiter = ',', value_name = "ADDR")]
    coordinator: Vec<Address>,
    /// Where to write. A CA that is already there signs, so nodes can be added and renewed
    #[arg(long, global = true, default_value = "certs", value_name = "DIR")]
    out: PathBuf,
    /// How long the certificates last
    #[arg(long, default_value = "825", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(CA_DAYS)))]
    days: u32,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Shut out every certificate that was made for these nodes so far
    Revoke {
        /// The nodes, such as gpu17
        #[arg(value_name = "HOSTLIST", required_unless_present = "file")]
        nodes: Vec<String>,
        /// A certificate that is no longer in the CA's folder
        #[arg(long, value_name = "FILE")]
        file: Vec<PathBuf>,
    },
}

pub(crate) fn main(args: Args) -> Result<Exit, Failure> {
    match &args.action {
        None => issue(&args),
        Some(Action::Revoke { nodes, file }) => {
            output::print(&revoke(&args, nodes, file).map_err(Failure::bad_input)?)?;
            Ok(Exit::Success)
        }
    }
}

fn issue(args: &Args) -> Result<Exit, Failure> {
    let nodes = node_names(&args.nodes).map_err(Failure::bad_input)?;
    let authority = Authority::open(args).map_err(Failure::bad_input)?;
    let out = args.out.display();
    let mut made = format!(
        "{out}/ca.pem  for everyone, as --ca\n{out}/ca.key  for nobody; keep it to add nodes\n"
    );
    if !args.coordinator.is_empty() {
        let names: Vec<_> =
            args.coordinator.iter().map(|address| address.host.to_string()).collect();
        let (certificate, key) = authority.sign(names, ServerAuth)?;
        write_pair(&args.out, "coordinator", &certificate, &key)?;
        made +=
            &format!("{out}/coordinator.pem and .key  for the coordinator, as --cert and --key\n");
    }
    for node in &nodes {
        let (certificate, key) = authority.sign(vec![node.to_string()], ClientAuth)?;
        let [current, replaced] = certificate_files(&args.out, node);
        if current.exists() {
            append(&replaced, &files::read_small(&current, |pem| Ok(pem.to_owned()))?)?;
        }
        write_pair(&args.out.join("nodes"), node, &certificate, &key)?;
    }
    if !nodes.is_empty() {
        let nodes = hostlist::brief(nodes.iter().map(Text::as_str));
        made += &format!(
            "{out}/nodes/{nodes}.pem and .key  each for its own agent, as --cert and --key\n"
        );
    }
    output::print(&made)?;
    Ok(Exit::Success)
}

/// A node's certificate, and those that it replaced, which are kept so that they can be revoked.
fn certificate_files(folder: &Path, node: &str) -> [PathBuf; 2] {
    ["nodes", "replaced"].map(|kind| folder.join(format!("{kind}/{node}.pem")))
}

/// Adds a revocation list to `ca.pem`, which a coordinator already reads again when it changes.
fn revoke(args: &Args, nodes: &[String], loose_files: &[PathBuf]) -> Result<String> {
    let ca = args.out.join("ca.pem");
    ensure!(ca.exists(), "{} does not exist; name the CA's folder with --out", ca.display());
    let authority = Authority::open(args)?;
    let mut paths = loose_files.to_vec();
    for node in node_names(nodes)? {
        let found = Vec::from_iter(
            certificate_files(&args.out, &node).into_iter().filter(|path| path.exists()),
        );
        ensure!(
            !found.is_empty(),
            "{} holds no certificate of {node}; give it with --file",
            args.out.display()
        );
        paths.extend(found);
    }
    let serials =
        paths.iter().map(|path| tls::serial_numbers(path)).collect::<Result<Vec<_>, _>>()?.concat();
    append(&ca, &authority.revocation_list(&serials)?)?;
    Ok(format!(
        "{}  now revokes {} more; put it in place of the --ca file on each coordinator's host\n",
        ca.display(),
        serials.len()
    ))
}

fn append(path: &Path, pem: &str) -> Result<()> {
    let write = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        // The file may have been saved without its last line's end.
        fs::File::options()
            .append(true)
            .create(true)
            .open(path)?
            .write_all(format!("\n{pem}").as_bytes())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

fn node_names(lists: &[String]) -> Result<Vec<Text>> {
    let nodes = values::host_list(lists)?.unwrap_or_default();
    match nodes.iter().find(|node| !tls::can_name(node)) {
        Some(node) => Err(anyhow!("{node:?} is not a host name, which a certificate needs")),
        None => Ok(nodes),
    }
}

struct Authority {
    issuer: Issuer<'static, KeyPair>,
    days: u32,
}

impl Authority {
    fn open(args: &Args) -> Result<Self> {
        let [certificate, key] = ["ca.pem", "ca.key"].map(|name| args.out.join(name));
        let mut params = params(Vec::new(), "railcheck CA", CA_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        if !certificate.exists() && !key.exists() {
            ensure!(!args.coordinator.is_empty(), "a new CA needs --coordinator HOST too");
            let new = new_key()?;
            write_pair(&args.out, "ca", &params.self_signed(&new)?, &new)?;
        }
        let foreign = || format!("{} is not a CA that `railcheck certs` made", args.out.display());
        let signer =
            files::read_small(&key, |pem| KeyPair::from_pem(pem).ok().with_context(foreign))?;
        let authority = Self { issuer: Issuer::new(params, signer), days: args.days };
        let (trial, _) = authority.sign(vec!["trial".into()], ClientAuth)?;
        tls::verify_node(&certificate, trial.der()).with_context(foreign)?;
        Ok(authority)
    }

    fn revocation_list(&self, serials: &[Vec<u8>]) -> Result<String> {
        let now = SystemTime::now();
        let revoked = |serial: &Vec<u8>| RevokedCertParams {
            serial_number: serial.clone().into(),
            revocation_time: now.into(),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: now.into(),
            next_update: (now + DAY * CA_DAYS).into(),
            crl_number: now.duration_since(SystemTime::UNIX_EPOCH)?.as_secs().into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(list.signed_by(&self.issuer)?.pem()?)
    }

    /// A node's certificate cannot serve, so a node cannot pose as the coordinator.
    fn sign(
        &self,
        names: Vec<String>,
        purpose: ExtendedKeyUsagePurpose,
    ) -> Result<(Certificate, KeyPair)> {
        let mut params = params(names.clone(), &names[0], self.days)?;
        params.extended_key_usages = vec![purpose];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        Ok((params.signed_by(&key, &self.issuer)?, key))
    }
}

fn params(names: Vec<String>, common_name: &str, days: u32) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    // From yesterday, for nodes whose clocks are behind.
    params.not_before = (SystemTime::now() - DAY).into();
    params.not_after = (SystemTime::now() + DAY * days).into();
    Ok(params)
}

fn write_pair(folder: &Path, name: &str, certificate: &Certificate, key: &KeyPair) -> Result<()> {
    for (ending, text, mode) in
        [("key", key.serialize_pem(), 0o600), ("pem", certificate.pem(), 0o644)]
    {
        let path = folder.join(format!("{name}.{ending}"));
        let write = || {
            fs::create_dir_all(folder)?;
            let mut options = fs::File::options();
            options.write(true).create(true).truncate(true).mode(mode);
            options.open(&path)?.write_all(text.as_bytes())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
