package apis

// Outcome is a value of the outcome label of gpu_affinity_decisions_total.
// Dashboards and alerts match these values, so they must not change.
type Outcome string

const (
	// OutcomeAllocated counts a container that was created with GPUs.
	OutcomeAllocated Outcome = "granted"
	// OutcomeRejected counts a container whose creation failed with an allocation error.
	OutcomeRejected Outcome = "refused"
)
