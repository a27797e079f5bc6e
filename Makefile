.PHONY: bench build demo dist lint test test-dist test-kubernetes test-launchers test-nccl test-packages test-pages test-perftest test-rdma test-rdma-faults test-released test-sandbox test-soak

build:
	scripts/install build
	cargo build --locked -p railcheck

bench:
	scripts/install build
	scripts/install bench
	cargo build --locked --release -p railcheck -p railcheck-bench
	scripts/bench $(ONLY)

demo: build
	scripts/demo

dist: build
	scripts/dist $(MACHINES)

lint:
	scripts/install build
	scripts/lint

test: build
	scripts/install test
	cargo build --locked --workspace
	cargo test --locked --workspace
	scripts/system-tests $(addprefix --ignore=tests/,dist kubernetes launchers nccl packages pages rdma released soak)

test-dist: dist
	scripts/install systemd
	scripts/install image
	scripts/install test-dist
	RAILCHECK_TEST_PACKAGES=dist scripts/system-tests tests/dist tests/packages

test-kubernetes: build
	scripts/install image
	scripts/install kubernetes
	scripts/system-tests tests/kubernetes

test-launchers: build
	scripts/install test
	scripts/install launchers
	scripts/system-tests tests/launchers

test-nccl: build
	scripts/install test
	cargo build --locked --workspace
	scripts/system-tests tests/nccl

test-packages: build
	scripts/install dist
	scripts/install systemd
	scripts/system-tests tests/packages

test-pages: build
	scripts/install pages
	scripts/system-tests tests/pages

test-perftest: build
	scripts/install rdma
	scripts/install speed
	scripts/system-tests tests/rdma/test_perftest.py -s

test-rdma: build
	scripts/install rdma
	scripts/system-tests tests/rdma $(addprefix --ignore=tests/rdma/test_,faults.py perftest.py sandbox.py)

test-rdma-faults: build
	scripts/install rdma
	scripts/system-tests tests/rdma/test_faults.py

test-released: build
	scripts/install test
	RAILCHECK_TEST_RELEASED=$$(scripts/released) scripts/system-tests tests/released

test-sandbox: build
	scripts/install image
	scripts/install rdma
	scripts/install systemd
	scripts/system-tests tests/rdma/test_sandbox.py

test-soak: build
	scripts/install test
	scripts/install speed
	scripts/system-tests tests/soak -s
