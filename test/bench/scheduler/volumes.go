package main

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	storageClassName     = "slow"
	storageClassManifest = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: ` + storageClassName + `}
provisioner: example.com/slow
volumeBindingMode: WaitForFirstConsumer
`
	selectedNodeAnnotation = "volume.kubernetes.io/selected-node"
	// provisioningDelay delays the binding of a pod with a volume. During that
	// time the scheduler counts the pod's requests against a node that it is not bound to yet.
	provisioningDelay = 2 * time.Second
)

func (s *simulation) createVolumeClaim(ctx context.Context, name string) error {
	claim := &v1.PersistentVolumeClaim{
		Name: name,
		Spec: v1.PersistentVolumeClaimSpec{
			StorageClassName: new(storageClassName),
			AccessModes:      []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
			Resources: v1.VolumeResourceRequirements{
				Requests: v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")},
			},
		},
	}
	_, err := s.client.CoreV1().PersistentVolumeClaims(s.namespace).Create(ctx, claim, metav1.CreateOptions{})
	return err
}

// provisionVolume simulates an external provisioner and the PersistentVolume controller:
// after provisioningDelay, it creates a PersistentVolume and binds claim to it.
func (s *simulation) provisionVolume(ctx context.Context, claim *v1.PersistentVolumeClaim) error {
	if !sleepWithContext(ctx, provisioningDelay) {
		return nil
	}
	volume := &v1.PersistentVolume{
		Name: string(claim.UID),
		Spec: v1.PersistentVolumeSpec{
			Capacity:         claim.Spec.Resources.Requests,
			AccessModes:      claim.Spec.AccessModes,
			StorageClassName: *claim.Spec.StorageClassName,
			ClaimRef:         &v1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			HostPath:         &v1.HostPathVolumeSource{Path: "/unused"},
		},
	}
	if _, err := s.client.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{}); err != nil {
		return err
	}
	patch := `{"metadata":{"annotations":{"pv.kubernetes.io/bind-completed":"yes"}},` +
		`"spec":{"volumeName":"` + volume.Name + `"}}`
	claims := s.client.CoreV1().PersistentVolumeClaims(claim.Namespace)
	_, err := claims.Patch(ctx, claim.Name, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
