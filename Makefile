.PHONY: build demo lint test test-pages test-rdma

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
	scripts/system-tests --ignore tests/rdma --ignore tests/pages

test-pages: build
	scripts/install pages
	scripts/system-tests tests/pages

test-rdma: build
	scripts/install rdma
	scripts/system-tests tests/rdma
