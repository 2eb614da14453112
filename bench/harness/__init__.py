"""The parts of bench/run: servers, contenders, sections and output."""
