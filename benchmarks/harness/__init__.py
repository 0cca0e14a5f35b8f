"""What every suite shares: pairing, checking, the workloads and the report."""
