"""What the tests share: processes, real servers, a faulty network."""
