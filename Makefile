.PHONY: build demo lint test test-rdma

build:
	scripts/install build
	cargo build --locked -p railcheck

demo: build
	scripts/demo

lint:
	scripts/install build
	scripts/lint

test: build
	scripts/install test
	cargo test --locked --workspace
	scripts/system-tests --ignore tests/rdma

test-rdma: build
	scripts/install rdma
	scripts/system-tests tests/rdma
