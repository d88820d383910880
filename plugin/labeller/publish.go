package labeller

import (
	"context"
	"maps"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/gpu-affinity/gpu-affinity/plugin/apis"
	"github.com/gpu-affinity/gpu-affinity/plugin/nodepatch"
)

const (
	// resourceRemovalPeriod is how long an extended resource is removed from node.status before a lower quantity
	// is published. The scheduler binds no more pods that request a missing resource, and kubelet skips
	// admission for it, so in-flight bindings do not fail with OutOf<resource>.
	resourceRemovalPeriod = time.Second

	// apiOutageCooldownPeriod is how long the non-static resources are removed after an API server outage.
	// The Node watches of kubelet and the scheduler reconnect independently, and kubelet rejects
	// a pod that was bound against a higher quantity than the one in its own cache.
	apiOutageCooldownPeriod = time.Minute
)

// Publish sends one patch if the Node differs from desired. It must not be called concurrently with Run.
func (c *Controller) Publish(ctx context.Context, desired nodepatch.DesiredNodeState) error {
	node := c.getNode()
	if node == nil {
		return nil
	}

	// The cooldown is stored in the node state annotation, so that it also applies to a restarted agent.
	publishedState, _ := apis.ReadNodeState(node) // a malformed annotation means no cooldown
	cooldownUntil := publishedState.CooldownUntil
	hasNewOutage := c.hasUnpublishedOutage.Swap(false)
	if hasNewOutage {
		cooldownUntil = time.Now().Add(apiOutageCooldownPeriod)
	}
	if remaining := time.Until(cooldownUntil); remaining > 0 && remaining <= apiOutageCooldownPeriod {
		desired.State.CooldownUntil = cooldownUntil.UTC()
		c.queue.AddAfter(nodeKey{}, remaining)
	}

	decreasedNames := c.removeUnsafeResources(node, &desired)
	patch, err := nodepatch.Compute(node, desired)
	if err != nil || patch.IsEmpty() {
		return err
	}
	patchedNode, err := patch.Apply(ctx, c.nodes, node.Name)
	if err != nil {
		c.hasUnpublishedOutage.CompareAndSwap(false, hasNewOutage)
		return err
	}
	for _, name := range decreasedNames {
		c.readvertiseAfter[name] = time.Now().Add(resourceRemovalPeriod)
		c.queue.AddAfter(nodeKey{}, resourceRemovalPeriod)
	}
	c.SetNode(patchedNode)
	return nil
}

// removeUnsafeResources replaces desired.Resources with a copy that omits each resource whose quantity could make
// kubelet reject an in-flight binding. It returns the resources that must start a resourceRemovalPeriod.
func (c *Controller) removeUnsafeResources(node *v1.Node, desired *nodepatch.DesiredNodeState) []v1.ResourceName {
	var decreasedNames []v1.ResourceName
	isInCooldown := !desired.State.CooldownUntil.IsZero()
	desired.Resources = maps.Clone(desired.Resources)
	for name, quantity := range desired.Resources {
		allocatable := node.Status.Allocatable.Name(name, "").Value()
		readvertiseDelay := time.Until(c.readvertiseAfter[name])
		switch {
		case quantity.Value < min(allocatable, quantity.MaxInFlightRequests):
			decreasedNames = append(decreasedNames, name)
			delete(desired.Resources, name)
		case readvertiseDelay > 0:
			delete(desired.Resources, name)
			// AddAfter keeps only the earliest deadline of a key, so each reconciliation adds the later ones again.
			c.queue.AddAfter(nodeKey{}, readvertiseDelay)
		case isInCooldown && !quantity.IsStatic:
			delete(desired.Resources, name)
		}
	}
	return decreasedNames
}
