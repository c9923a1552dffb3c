pub const NAME: &str = "nvidia-smi";
