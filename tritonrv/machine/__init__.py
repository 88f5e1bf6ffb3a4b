"""What the hardware and the tools are: targets, boards, toolchains and cost tables."""
