# `pack` lays out the files, and defines version, staged and scripts.
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.gzdio

Name: railcheck
Version: %{version}
Release: 1
Summary: Makes the nodes of a distributed job agree on their networks
License: Apache-2.0
AutoReqProv: no
Requires: libc.so.6(GLIBC_2.28)(64bit), libgcc_s.so.1()(64bit)
Suggests: libibverbs

%description
Distributed GPU and MPI jobs hang when their ranks pick different networks.
railcheck makes that choice once, for all nodes, before the job starts.

%install
cp -a %{staged}/. %{buildroot}

%post -f %{scripts}/after-install

%preun -f %{scripts}/before-removal

%files
%dir /etc/railcheck
/usr/bin/railcheck
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/doc/railcheck
/usr/share/fish/vendor_completions.d/*
/usr/share/man/man1/*
/usr/share/railcheck
/usr/share/zsh/site-functions/*
