.PHONY: bench build demo lint test test-pages test-rdma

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

lint:
	scripts/install build
	scripts/lint

test: build
	scripts/install test
	cargo build --locked --workspace
	cargo test --locked --workspace
	scripts/system-tests --ignore tests/rdma --ignore tests/pages

test-pages: build
	scripts/install pages
	scripts/system-tests tests/pages

test-rdma: build
	scripts/install rdma
	scripts/system-tests tests/rdma
