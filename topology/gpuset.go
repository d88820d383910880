package topology

import (
	"iter"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// GPUSet is a set of GPU indexes, stored as a bitmask.
type GPUSet uint64

// NewGPUSet returns the set of gpuIndexes.
func NewGPUSet(gpuIndexes ...int) GPUSet {
	var set GPUSet
	for _, gpuIndex := range gpuIndexes {
		set = set.With(gpuIndex)
	}
	return set
}

// With returns the set with gpuIndex added.
func (s GPUSet) With(gpuIndex int) GPUSet { return s | 1<<gpuIndex }

// Has reports whether the set contains gpuIndex.
func (s GPUSet) Has(gpuIndex int) bool { return s&(1<<gpuIndex) != 0 }

// IsSubsetOf reports whether every GPU of s is in other.
func (s GPUSet) IsSubsetOf(other GPUSet) bool { return s&^other == 0 }

// Len returns the number of GPUs in the set.
func (s GPUSet) Len() int { return bits.OnesCount64(uint64(s)) }

// Lowest returns the lowest index, or MaxGPUCount if the set is empty.
func (s GPUSet) Lowest() int { return bits.TrailingZeros64(uint64(s)) }

// WithoutLowest returns the set without its lowest index.
func (s GPUSet) WithoutLowest() GPUSet { return s & (s - 1) }

// All yields the indexes in ascending order.
func (s GPUSet) All() iter.Seq[int] {
	return func(yield func(int) bool) {
		remaining := s
		for remaining != 0 && yield(remaining.Lowest()) {
			remaining = remaining.WithoutLowest()
		}
	}
}

// List returns the indexes in ascending order. The result is never nil.
func (s GPUSet) List() []int { return slices.AppendSeq(make([]int, 0, s.Len()), s.All()) }

// String returns the comma-separated indexes, or "none" if the set is empty.
func (s GPUSet) String() string {
	if s == 0 {
		return "none"
	}
	var indexes []string
	for gpuIndex := range s.All() {
		indexes = append(indexes, strconv.Itoa(gpuIndex))
	}
	return strings.Join(indexes, ",")
}
