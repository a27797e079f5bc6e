.PHONY: build demo lint test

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
