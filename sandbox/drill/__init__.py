"""A sale under seeded random faults, on throwaway servers, checked against what its buyers were told."""
