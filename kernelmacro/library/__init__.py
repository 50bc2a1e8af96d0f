"""What is written in the kernel language. Each part is loaded only by the programs that use it."""
